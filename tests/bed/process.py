"""`gpuscale run` as a process of its own."""

import json
import subprocess
import sys

import yaml


class Controller:
    def __init__(self, kubeconfig, folder, configuration=(), flags=()):
        folder.mkdir(parents=True)
        self.log = folder / "log"
        command = [sys.executable, "-m", "gpuscale", "run", f"--kubeconfig={kubeconfig}", "--log-format=json", *flags]
        if configuration:
            (folder / "config.yaml").write_text(yaml.safe_dump_all(configuration))
            command += ["-f", folder / "config.yaml"]
        with open(self.log, "wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def records(self, message=None):
        lines = [line for line in self.log.read_text().splitlines() if line.startswith("{") and line.endswith("}")]
        return [record for record in map(json.loads, lines) if message in (None, record["message"])]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        self.process.terminate()
        return self.process.wait(30)
