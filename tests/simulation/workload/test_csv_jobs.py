"""Tables of jobs, as people and programs write them."""

import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuscale.model.errors import InputError
from gpuscale.scheduling.requests import pod_requests_of
from gpuscale.simulation.workload import csv_values
from gpuscale.simulation.workload.csv_jobs import read_jobs
from tests.builders import GPU, GPU_TAINT, snapshot_of
from tests.simulation.scenes import bought, pool, simulate

PLAIN = "name,arrival,duration,gpus,cpu,memory\na,0,5400,1,0.5,2Gi\nb,90000,60,0,2,512Mi\n"
JOBS = [("a", 0, 5400, 1, 500, 2 << 30), ("b", 90000, 60, 0, 2000, 512 << 20)]


def read(text, *objects, warn=lambda _: None):
    data = text if isinstance(text, bytes) else text.encode()
    return read_jobs(data, "jobs.csv", snapshot_of(*objects), warn, "default")


def summary(jobs):
    asks = (pod_requests_of(job.pod).requests for job in jobs)
    return [
        (job.pod.name, job.arrival, job.duration, *(its.get(name, 0) for name in (GPU, "cpu", "memory")))
        for job, its in zip(jobs, asks, strict=True)
    ]


def upcoming(first, second):
    return PLAIN.replace("a,0,", f'a,"{first}",').replace("b,90000,", f'b,"{second}",')


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace("\n", "\r").encode("utf-8-sig"),
        "sep=;\n" + PLAIN.replace(",", ";").replace("0.5", "0,5"),
        "Jobs, March\nExported by ops,,\n\n" + PLAIN.replace("\n", ",,\n\n") + "# the end\n",
        PLAIN.replace(",", " , ").replace("90000", '"90,000"'),
        "Job Name,Submit Time (h),Run Time [min],GPUs,CPU (millicores),Memory (GiB)\na,0,90,1.0,500,2\nb,25,1,,2000,.5",
        "JobID|JobName|Submit|Elapsed|NCPUS|ReqMem|GPUs\n"
        "7|a|2026-03-14T09:00:00|01:30:00|500m|2GiB|1\n8|b|2026-03-15T10:00:00|00:01:00|2|512 MiB|0",
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time\n"
        "a,500,2048,1,250,,0,5500,100\nb,2000,512,0,0,,90000,90060,",
        upcoming(1773478800, 1773568800),
        upcoming("2026-03-14T09:00:00Z", "2026-03-15 12:00:00+02:00"),
        upcoming("14/03/2026 09:00", "15/03/2026 10:00"),
        upcoming("3/14/26 12:00 PM", "3/15/26 1:00 PM"),
        upcoming("01.02.2026 09:00", "02.02.2026 10:00"),
        upcoming("Mar 14, 2026 9:00", "15-Mar-2026 10:00"),
        upcoming("0:00", "1d1h"),
    ],
)
def test_every_spelling_gives_the_same_jobs(text):
    assert summary(read(text)) == JOBS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("5400", "soon"), "line 2, column duration: 'soon' is not a number"),
        (PLAIN.replace("5400", ""), "line 2, column duration: it is empty"),
        (PLAIN.replace("5400", "-5"), "line 2, column duration: '-5' is negative"),
        (PLAIN.replace("5400", "1:30"), "may be hours or minutes; write 1:30:00 or 0:01:30"),
        (PLAIN.replace("5400", "1e12"), "line 2: it ends more than 20 years after"),
        (PLAIN.replace("2Gi", "2"), "line 2, column memory: '2' has no unit"),
        (PLAIN.replace("0.5", "0,5"), "line 2: it has 7 cells, and the header has 6"),
        (PLAIN.replace(",", ";").replace("5400", "5.400"), "may have a thousands mark or a decimal mark"),
        (PLAIN + "Total,90000,5460,1,2.5,\n", "line 4: 'Total' looks like a summary"),
        (PLAIN + "c,1,1\nd,x,1,1,1,1Gi\n", "line 4: it has 3 cells, and the header has 6 (nor can line 5 be read)"),
        (PLAIN.replace("a,0", '"a,0'), "line 2"),
        (PLAIN.replace("duration", "length"), "no column for duration or end; these headings are not known: length"),
        (PLAIN.replace("cpu", "GPU"), "columns 'gpus' and 'GPU' both give gpus"),
        (upcoming("01/02/2026", "02/02/2026"), "line 3: its dates may be day/month or month/day"),
        (upcoming("2026-03-14", "5"), "line 3, column arrival: '5' is a number, but the first time"),
        (upcoming("2026-03-14 09:00Z", "2026-03-14 10:00"), "is a date with no time zone"),
        (upcoming("2026-02-30", "2026-03-01"), "line 2, column arrival: '2026-02-30' is not a date"),
        (upcoming(46095.375, 46096.5), "may be a spreadsheet's date"),
        ("arrival,end,gpus\n10,5,1", "line 2, column end: it ends before it starts"),
        ("arrival,duration,gpus,pods\n0,5,1,1e9", "line 2, column pods"),
        ("arrival,duration,gpus,node_group\n0,5,1,l4", "line 2, column node_group: there is no NodeGroup 'l4'"),
        ("arrival,duration,gpus\n", "it has a header but no jobs"),
        ("a,0,60,1\n", "no header was found"),
        (b"\x00\x01\x02\x03\x04", "not CSV"),
    ],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(InputError) as caught:
        read(text)
    assert str(caught.value).startswith("jobs.csv")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("1.5h", 5400), ("1h 30m", 5400), ("90 Min", 5400), ("2-01:00:00", 176400), ("1 day, 0:00:05", 86405)],
)
def test_lengths_of_time(text, seconds):
    assert csv_values.length_of_time(text, None, commas=True) == seconds


def test_what_is_ignored_or_rounded_is_said():
    warnings = []
    jobs = read("arrival,duration,gpus,owner,cpu\n0,60,0.5,kim,", warn=warnings.append)
    assert summary(jobs) == [("line-2", 0, 60, 1, 0, 0)]
    assert warnings == [
        "jobs.csv: ignored the column owner",
        "jobs.csv: an empty cpu is taken as 0, on line 2",
        "jobs.csv: a part of a GPU is taken as a whole one, in 1 row",
    ]


def test_rows_with_one_name_stay_apart():
    assert len({job.pod.key for job in read("name,arrival,duration,cpu,pods\na,0,1,1,2\na,0,1,1,2\na-0,0,1,1,1")}) == 5


def test_models_and_groups_steer_jobs():
    own = {"taints": [GPU_TAINT, {"key": "team", "effect": "NoSchedule"}]}
    groups = [pool(model.lower(), price, {"model": model}) for model, price in (("L4", 1), ("T4", 2), ("A100-80GB", 3))]
    groups.append(pool("own", 4, {"model": "L4"}, template=own))
    jobs = read("arrival,duration,gpus,gpu model,node group\n0,1h,1,t4,\n0,1h,1,A100|B200,\n0,1h,1,,own", groups)
    assert bought(simulate(snapshot_of(groups), jobs)) == {"t4": 1, "a100-80gb": 1, "own": 1}


CELL = st.one_of(
    st.text(max_size=6),
    st.text("0123456789.,:-/ eThmZ+", max_size=22),
    st.sampled_from(["1", "60", "2Gi", "2026-03-14 09:00", "9999-12-31 23:59:99", "1/2/26", "nan", "1e999", ""]),
)


@given(st.lists(st.lists(CELL, min_size=6, max_size=6), min_size=1, max_size=3), st.sampled_from(",;\t|"))
def test_any_cells_give_sound_jobs_or_a_message(rows, separator):
    lines = [["name", "arrival", "duration", "gpus", "cpu", "memory"], *rows]
    with contextlib.suppress(InputError):
        for job in read("\n".join(map(separator.join, lines))):
            assert 0 <= job.arrival < math.inf
            assert 0 <= job.duration < math.inf


@given(st.integers(0, len(PLAIN)), st.binary(max_size=4))
def test_damage_never_loses_a_row_in_silence(at, damage):
    data = PLAIN.encode()
    with contextlib.suppress(InputError):
        assert len(read(data[:at] + damage.replace(b"#", b"") + data[at:])) == 2


@given(st.lists(st.tuples(st.integers(0, 30_000), st.integers(0, 10**6), st.integers(0, 8)), min_size=1, max_size=5))
def test_numbers_come_back_as_written(rows):
    text = "gpus;duration;arrival\n" + "".join(f"{gpus};{duration};{arrival}\n" for arrival, duration, gpus in rows)
    assert [each[1:4] for each in summary(read(text))] == rows
