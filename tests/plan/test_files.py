"""Jobs, durations and catalogs, as people write and save them."""

import http.server
import threading
from pathlib import Path

import pytest

from wingrad import WingradError
from wingrad.plan.catalog import Offer, read_catalogs
from wingrad.plan.durations import seconds_in, written
from wingrad.plan.jobs import Resource, read_workload

HEADER = (
    "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,Price,SpotPrice,Region,AvailabilityZone"
)
CATALOG = f"{HEADER}\ngpu,T4,1.0,4.0,0.526,0.2,east,a\ncpu,,,2,0.085,0,east,a\n"
JOB = 'jobs:\n  - name: a\n    runtime: {"T4:1": 1h}\n'


def catalog(text, name="aws.csv"):
    Path(name).write_bytes(text.encode())
    return read_catalogs([name])


@pytest.mark.parametrize(
    "text", ["90m", "1.5h", "1h30m", "01:30:00", "1h 30min", "5400s", "0-01:30:00"]
)
def test_ways_to_write_a_duration(text):
    Path("jobs.yaml").write_text(f"deadline: {text}\n" + JOB.replace("1h", text))
    workload = read_workload("jobs.yaml")
    assert workload.deadline == workload.jobs[0].runtimes[Resource("T4", 1)] == 5400


def test_a_written_duration_reads_back():
    for seconds in (1, 59, 60, 3600, 3661, 10**7):
        assert seconds_in(written(seconds), "it") == seconds


def test_null_is_no_value(plan):
    (job,) = plan("deadline: ~\njobs: [{name: a, run: null, after: null, runtime: {T4: 1h}}]")[
        "jobs"
    ]
    assert (job["run"], job["after"]) == (None, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("jobs: [{name: a, runtime: {T4: 1h, t4: 2h}}]", "job 'a': it has two runtimes"),
        ("quota: {T4: 1, t4: 8}\njobs: [{name: a, runtime: {T4: 1h}}]", "given twice"),
        ("jobs: [{name: a, runtime: {T4: 1,5h}}]", "has a comma"),
        ("jobs: [{name: !!int x}]", "no valid YAML"),
    ],
)
def test_what_is_ambiguous_is_refused(wingrad, text, message):
    Path("jobs.yaml").write_text(text)
    status, _, errors = wingrad("plan", "jobs.yaml")
    assert status == 2 and message in errors


def test_names_that_yaml_would_convert_stay_text():
    names = ["no", "1.10", "010", "2026-01-01", "null"]
    Path("jobs.yaml").write_text(
        "jobs:\n" + "".join(f"- {{name: {x}, runtime: {{cpu: 1s}}}}\n" for x in names)
    )
    assert [job.name for job in read_workload("jobs.yaml").jobs] == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB.replace("1h", "90"), "job 'a': the runtime on T4:1 is 90, with no unit"),
        (JOB.replace("1h", "1:30"), "job 'a': the runtime on T4:1 is '1:30', which is no duration"),
        (JOB.replace("1h", "0s"), "above 0"),
        (JOB.replace("T4:1", "T4:0"), "job 'a': 'T4:0' is no resource"),
        (
            JOB.replace("T4", "V10"),
            "job 'a' names 'V10', which no catalog has with a price; did you mean 'V100'?",
        ),
        (JOB.replace("T4:1", "T4:64"), "job 'a' needs T4:64"),
        (
            JOB.replace("runtime", "runtme"),
            "job 'a' has the unknown key 'runtme'; did you mean 'runtime'?",
        ),
        (JOB + "    after: [a]", "cycle: 'a' after 'a'"),
        (
            JOB + JOB[6:].replace(": a", ": b") + "    after: [aa]",
            "job 'b' comes after 'aa', which is no job; did you mean 'a'?",
        ),
        (JOB + JOB[6:], "two jobs are called 'a'"),
        (JOB + "    name: b", "'name' is given twice"),
        ("quota: {T4: 0}\n" + JOB, "within the quota"),
        ("quota: {T5: 1}\n" + JOB, "the quota names 'T5'"),
        ("format: 2\n" + JOB, "upgrade"),
        ("jobs: [", "no valid YAML"),
        ("", "must have keys"),
        pytest.param("jobs:\n" + "- {}\n" * 10_001, "the limit is 10,000", id="too many"),
        pytest.param("- " * 100_000, "nested", id="too deep"),
    ],
)
def test_a_mistake_in_the_jobs_is_named(wingrad, text, message):
    Path("jobs.yaml").write_text(text)
    status, out, errors = wingrad("plan", "jobs.yaml")
    assert (status, out) == (2, "")
    assert message in errors


def test_a_catalog_gives_an_offer_for_each_price():
    assert catalog(CATALOG) == [
        Offer("aws", "east", "a", "cpu", None, 0, 2, 0.085, False),
        Offer("aws", "east", "a", "gpu", "T4", 1, 4, 0.2, True),
        Offer("aws", "east", "a", "gpu", "T4", 1, 4, 0.526, False),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CATALOG.replace("\n", "\r\n"),
        CATALOG.replace(",", ";").replace(".", ","),
        CATALOG.replace(",", "\t"),
        "Prices, January\n\n" + CATALOG + ",,,,,,,\n",
        CATALOG.replace("0.526", "$0.526"),
        "\n".join(",".join(line.split(",")[::-1]) for line in CATALOG.splitlines()),
        CATALOG + "part,A10,0.5,6,0.4,,east,a\nunnamed,,1,6,0.4,,east,a\nfree,,,4,0,,east,a\n",
        CATALOG + "gpu,T4,1,4,0.6,,east,b,extra\n",
    ],
)
def test_a_catalog_saved_another_way_reads_the_same(text):
    assert catalog(text) == catalog(CATALOG)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CATALOG.replace(",Price", ",Cost"), "no column Price"),
        (CATALOG.replace("0.526", "cheap"), "line 2: Price is 'cheap'"),
        (CATALOG.replace("0.526", "0,526"), "line 2 has no region"),
        (HEADER, "no machine with a price"),
    ],
)
def test_a_mistake_in_a_catalog_is_named(text, message):
    with pytest.raises(WingradError, match=message):
        catalog(text)


def test_googles_gpus_are_added_to_a_host_in_their_zone():
    rows = [
        "n1-standard-16,,,16,0.75,,r,a",
        ",V100,2,,5,,r,a",
        ",V100,2,,4,,r,b",
        "a2-highgpu-1g,,,12,0.5,,r,a",
        ",A100,1,,3,,r,a",
    ]
    offers = catalog("\n".join([HEADER, *rows]), "gcp.csv")
    assert [(x.instance_type, x.accelerator, x.price) for x in offers] == [
        ("n1-standard-16", None, 0.75),
        ("a2-highgpu-1g", "A100", 3.5),
        ("n1-standard-16", "V100", 5.75),
    ]


def test_a_catalog_comes_from_a_url():
    Path("aws").mkdir()
    Path("aws/vms.csv").write_text(CATALOG)
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            assert read_catalogs([f"{address}/aws/vms.csv"]) == catalog(CATALOG)
            with pytest.raises(WingradError, match="404"):
                read_catalogs([f"{address}/none.csv"])
        finally:
            server.shutdown()
