"""Each cloud's words for a failure. Azure's, and AWS's with a code before them, come through Cluster API."""

import pytest

from gpuscale.providers.failures import failure_from

WORDS = {
    "stock-out": [
        "The requested reservation does not have sufficient compatible and available capacity for this request.",
        "api error ReservationCapacityExceeded",
        "Specified reservation 'h100' does not have available resources for the request.",
        "No available resources in specified reservations",
        "All automatic reservations in your project, or shared with your project, are fully consumed",
        "ERROR CODE: ZonalAllocationFailed",
        "ERROR CODE: OverconstrainedZonalAllocationRequest",
        "SkuNotAvailable: The requested VM size is currently not available in location 'eastus'.",
    ],
    "subnet-full": [
        "There are not enough free addresses in subnet 'subnet-1' to satisfy the requested number of instances.",
        "api error InsufficientFreeAddressesInSubnet",
        "IP_SPACE_EXHAUSTED_WITH_DETAILS: Instance 'gke-1' creation failed",
        "IP space of 'projects/lab/regions/us-central1/subnetworks/pods' is exhausted.",
        "SubnetIsFull: Subnet nodes does not have enough IP address capacity",
    ],
    "not-offered": [
        "Your requested instance type (p5.48xlarge) is not supported in your requested Availability Zone (us-east-1e).",
        "Machine type with name 'a3-highgpu-8g' does not exist in zone 'us-central1-f'.",
        "resource sku with name 'Standard_ND96' and category 'virtualMachines' not found in location 'eastus'",
    ],
    "quota": ["api error VcpuLimitExceeded", "QUOTA_EXCEEDED: Quota 'IN_USE_ADDRESSES' exceeded."],
    "other": ["Disk 'data' does not exist in zone 'us-central1-a'", "Specified reservation h100 does not exist"],
}


@pytest.mark.parametrize(("kind", "words"), [(kind, words) for kind, all_ in WORDS.items() for words in all_])
def test_a_failure_gets_its_kind_and_keeps_the_clouds_words(kind, words):
    failure = failure_from(words)
    assert (failure.kind, failure.message) == (kind, words)
