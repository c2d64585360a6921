import gzip
import json
import random
import re
from contextlib import suppress

import pytest

from rota.formats.traces import FORMATS, read_trace, source, tally
from rota.formats.traces.openb import read_nodes
from rota.model.errors import InputError
from rota.model.resources import GIB, MIB, Resources
from rota.model.trace import Part, TraceJob
from tests.support.needs import shared

CSV = "submit,duration,gpus,user\n20,60,2,u1\n10,30,0,u2\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time\n"
NODES = "sn,cpu_milli,memory_mib,gpu,model\n"
SWF_ROW = "1 5 -1 60 4 -1 -1 -1 -1 -1 1 7 1 -1 -1 -1 -1 -1\n"
SACCT_JOB = {
    "JobID": "7",
    "JobName": "train",
    "User": "u1",
    "Partition": "gpu",
    "Submit": "1970-01-02T00:00:00",
    "Start": "1970-01-02T00:01:00",
    "End": "1970-01-02T00:11:00",
    "Elapsed": "00:10:00",
    "State": "COMPLETED",
    "NNodes": "2",
    "AllocTRES": "cpu=8,gres/gpu=4,mem=1.50G,node=2",
    "Timelimit": "1-00:00:00",
}
SLS_JOB = {"job.start.ms": 2000, "job.tasks": [{"container.duration.ms": 5000}]}


def sacct(*changes, without=(), delimiter="|"):
    rows = [{k: v for k, v in (SACCT_JOB | c).items() if k not in without} for c in changes]
    return "".join(delimiter.join(row) + "\n" for row in [rows[0], *(r.values() for r in rows)])


SAMPLES = {
    "csv": CSV,
    "openb": PODS + "p,500,64,1,250,T4|A10,5,70,10\n",
    "swf": "; MaxProcs: 8\n" + SWF_ROW,
    "sacct": sacct({}),
    "sls": json.dumps(SLS_JOB, indent=2) + "\n",
}


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "trace"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, **options: read_trace(write(content), **options)


def reasons(trace):
    return {each.reason: each.count for each in trace.skipped}


def sizes(trace):
    return [part.size for job in trace.jobs for part in job.parts]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", " \n\n"),
        lambda text: re.sub("[,|](?!A10)", r" \g<0> ", text),
        lambda text: re.sub("[A-Za-z_.]{4,}", lambda word: word[0].upper(), text),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, format, save):
    clean = read(SAMPLES[format], format=format)
    assert (clean.format, clean.skipped) == (format, [])
    assert read(save(SAMPLES[format])) == clean


def test_csv_jobs_are_sorted_totals_and_seconds_are_an_assumption(read):
    trace = read(CSV)
    assert trace.jobs == [
        TraceJob(10, (Part(Resources(), (30,)),), "u2", divisible=True),
        TraceJob(20, (Part(Resources(milligpus=2000), (60,)),), "u1", divisible=True),
    ]
    assert "--time-unit" in trace.notes[0]
    minutes = read(CSV, time_unit_s=60)
    assert (minutes.jobs[0].at, minutes.jobs[0].parts[0].runs_s) == (600, (1800,))
    assert not minutes.notes


@pytest.mark.parametrize("delimiter", ",;\t")
def test_csv_headers_may_carry_units(read, delimiter):
    text = "Jobs of May\nSubmit Time,Duration (min),gpu_hours,numGPUs,cores,mem_gb,vc,limit\n1970-01-01T02:00+01:00,2,9,0.5,4,16,lab,1h\n"
    trace = read(text.replace(",", delimiter))
    part = Part(Resources(4000, 16 * GIB, 500), (120,))
    assert trace.jobs == [TraceJob(3600, (part,), queue="lab", time_s=3600, divisible=True)]
    assert not trace.notes


def test_columns_override_the_usual_headers(read):
    trace = read("t,duration,wall,gpus\n1,2,3,4\n", columns={"submit": "T", "duration": "wall"})
    assert trace.jobs[0].parts[0].runs_s == (3,)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("1,nan,1,u", "the run time is not a number"),
        ("1,inf,1,u", "the run time is too large"),
        ("1,,1,u", "the run time is missing"),
        ('1,"1,234",1,u', "the run time has a thousands separator; remove it"),
        ("-1,1,1,u", "the submit time is negative"),
        ("01/02/2024,1,1,u", "the submit time is not a number or an ISO date"),
        ("2024-01-02,1,1,u", "the submit times mix dates and numbers"),
        ("1,1,1025,u", "the GPU count is too large"),
        ("1,1,1.5,u", "the GPU count is above 1 but not whole"),
        ("1,1", "the row has too few fields"),
        ("1,1,1,u,x", "the row has too many fields"),
    ],
)
def test_bad_rows_are_counted_from_the_first(read, row, reason):
    trace = read(f"{CSV}{row}\n{row}\n")
    assert (len(trace.jobs), reasons(trace)) == (2, {reason: 2})
    assert trace.skipped[0].first.startswith("line 4")


def test_a_quoted_cell_spans_lines_but_a_stray_quote_swallows_nothing(read):
    trace = read('submit,duration,gpus,note\n1,1,1,"a,\nb"\n2,1,1,"c\n3,1,1,d\n')
    assert ([job.at for job in trace.jobs], trace.skipped) == ([1, 2, 3], [])


def test_a_thousands_point_is_not_taken_for_a_decimal_one(read):
    text = "submit;duration;gpus\n1;3.600;1\n2;5;0,5\n"
    assert sizes(read(text)) == [Resources(milligpus=500)]
    assert len(read(text.replace("0,5", "0.5")).jobs) == 2


def test_names_are_made_safe_and_stay_distinct(read):
    names = [b"\x1b[2J", b"\x07[2J", b"x" * 500 + b"a", b"x" * 500 + b"b", b"\xe9", b"\xe8"]
    trace = read(b"submit,duration,gpus,user\n" + b"".join(b"1,1,1,%s\n" % name for name in names))
    users = {job.user for job in trace.jobs}
    assert len(users) == len(names)
    assert all(user.isprintable() and len(user) <= 128 for user in users)


def test_pods(read):
    trace = read(SAMPLES["openb"] + "q,1,1,1,1000,,5,70,\nr,1,1,2,500,,5,70,5\ns,1,1,0,0,,5,6,7\n")
    part = Part(Resources(500, 64 * MIB, 250), (60,))
    assert trace.jobs == [TraceJob(5, (part,), gpu_models=("T4", "A10"))]
    assert reasons(trace) == {
        "the pod was never scheduled": 1,
        "the pod wants a share of several GPUs": 1,
        "the job ends before it starts": 1,
    }


def test_nodes(write):
    gpu, cpu = read_nodes(write(NODES + "a,8000,1024,2,T4\nb,4000,512,0,\n"))
    assert (gpu.capacity, gpu.gpus[1].model, cpu.gpus) == (Resources(8000, GIB, 2000), "T4", ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NODES, "lists no node"),
        (NODES + "a,1,1,0,\na,1,1,0,\n", "line 3: a is listed twice"),
        (NODES + "a,1,1,1e9,\n", "line 2: the GPU count is too large"),
        (NODES + "a b,1,1,0,\n", "line 2: 'a b' cannot be a name"),
        (PODS, "needs a column for sn and gpu"),
    ],
)
def test_a_bad_node_list_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_nodes(write(text))


def test_swf_prefers_what_was_requested(read):
    trace = read(
        SWF_ROW
        + "2 6 0 0 4 -1 10 2 900 1024 1 8 1 -1 3 -1 -1 -1\n"
        + "3 7 0 -1 4 -1 -1 -1 -1 -1 5 8 1 -1 3 -1 -1 -1\n"
        + "4 8 0 9 4 -1 -1 -1 -1 -1 2 8 1 -1 3 -1 -1 -1\n"
    )
    assert trace.jobs == [
        TraceJob(5, (Part(Resources(4000), (60,)),), "7", divisible=True),
        TraceJob(6, (Part(Resources(2000, 2 * MIB), (0,)),), "8", "3", 900, divisible=True),
    ]
    assert (len(trace.skipped), trace.nodes) == (2, [])


@pytest.mark.parametrize(
    ("header", "cores", "noted"),
    [
        ("; MaxProcs: 8\n", [8], False),
        ("; MaxNodes: 8\n; MaxProcs: 8\n", [8], False),
        ("; MaxNodes: 3\n; MaxProcs: 8\n", [3, 3, 2], False),
        ("; MaxProcs: 99999999999\n", [], True),
    ],
)
def test_swf_header_gives_the_cluster(read, header, cores, noted):
    trace = read(header + SWF_ROW)
    assert [node.millicores // 1000 for node in trace.nodes] == cores
    assert bool(trace.notes) == noted


@pytest.mark.parametrize(
    "text",
    [
        sacct({}),
        sacct({}).replace("\n", "|\n"),
        sacct({}, delimiter=";"),
        sacct({}, without=["Elapsed", "NNodes"]),
        sacct({"Elapsed": "10:00"}),
        sacct({"JobName": '"a|b||c'}),
        sacct({"JobName": "a|b", "SubmitLine": "srun x"}),
        sacct({"SubmitLine": "srun x | y"}),
        sacct({"AllocTRES": "cpu=8,mem=1536M,gres/gpu:a=1,gres/gpu:b=3,gres/gpumem=9G"}),
        sacct({"AllocTRES": "cpu=8,mem=1536M,gres/gpu:a=4,gres/gpu=4"}),
        sacct({"AllocTRES": "gres/gpu=4", "NCPUS": "8", "ReqMem": "192Mc"}),
        sacct({"AllocTRES": "gres/gpu=4", "NCPUS": "8", "ReqMem": "768Mn"}),
        "7|7|c|gpu|q|a|g|1|u1|1|1970-01-02T00:00:00|1970-01-02T00:00:00|1970-01-02T00:01:00|1970-01-02T00:11:00|00:10:00|0:0|FAILED|2|8|8|1Mn||cpu=8,gres/gpu=4,mem=1.50G|1-00:00:00|n[1-2]|submit|b\n",
    ],
)
def test_sacct_gives_each_node_its_share(read, text):
    part = Part(Resources(4000, 768 * MIB, 2000), (600, 600))
    assert read(text).jobs == [TraceJob(86400, (part,), "u1", "gpu", 86400)]


def test_sacct_keeps_gpus_whole(read):
    trace = read(sacct({"AllocTRES": "cpu=2,gres/gpu=3", "Timelimit": "Partition_Limit"}))
    assert [size.milligpus for size in sizes(trace)] == [2000, 1000]
    assert trace.jobs[0].time_s is None


def test_sacct_skips_what_is_not_a_finished_job(read):
    withdrawn = {"State": "CANCELLED by 1", "Elapsed": "00:00:00"}
    rows = [{"JobID": "7.batch"}, {"Start": "None"}, withdrawn, {"End": "Unknown"}]
    assert reasons(read(sacct({}, *rows) + sacct({"NNodes": "5K"}))) == {
        "the row is a step of a job": 1,
        "the job never started": 2,
        "the job has not ended": 1,
        "the node count is too large": 1,
    }


@pytest.mark.parametrize("dump", [json.dumps, lambda items: "".join(map(json.dumps, items))])
def test_sls(read, dump):
    big = {"container.vcores": 2, "container.memory-mb": 64, "container.yarn.io/gpu": 1}
    tasks = [
        {"container.duration.ms": 5000, "count": 2},
        {"container.start.ms": 1000, "container.end.ms": 4000, **big},
    ]
    job = SLS_JOB | {"job.tasks": tasks, "job.count": 2, "job.user": "u1", "job.queue.name": "q"}
    trace = read(dump([{"num.nodes": 3}, job]))
    parts = (Part(Resources(1000, GIB), (5, 5)), Part(Resources(2000, 64 * MIB, 1000), (3,)))
    assert (trace.jobs, trace.skipped) == ([TraceJob(2, parts, "u1", "q", gang=False)] * 2, [])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"job.start.ms": ]', "the JSON is broken"),
        pytest.param('{"a":' * 50_000, "the JSON is nested too deeply", id="deep"),
        ("7", "the entry is not a JSON object"),
        ('{"job.tasks": []}', "the job has no tasks"),
        ('{"job.tasks": [{"count": 1e12}]}', "the task count is too large"),
        ('{"job.tasks": [{"container.duration.ms": NaN}]}', "the run time is not a number"),
    ],
)
def test_sls_reads_on_after_a_bad_job(read, text, reason):
    trace = read("\n".join([json.dumps(SLS_JOB), text, json.dumps(SLS_JOB)]))
    assert (len(trace.jobs), reasons(trace)) == (2, {reason: 1})
    assert trace.skipped[0].first.startswith("line 2")


def test_a_gzip_file_that_is_cut_off_gives_its_whole_rows(read):
    text = "submit,gpus,duration\n" + "".join(f"{at},1,123456\n" for at in range(5000))
    trace = read(gzip.compress(text.encode())[:4000], time_unit_s=1)
    assert {job.parts[0].runs_s for job in trace.jobs} == {(123456,)}
    assert reasons(trace) == {"the gzip file is cut off": 1}
    assert "later jobs are missing" in trace.notes[0]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (" \n", {}, "is empty"),
        (bytes(range(256)), {}, "not a text file"),
        (b"\x1f\x8b" + b"x" * 50, {}, "damaged gzip"),
        (b"\x1f\x8b\x08", {}, "cut off"),
        ("a,b\n1,2\n", {}, "among 'a' and 'b'; name it with --column submit=HEADER"),
        ("submit,duration,gpus,GPUs\n", {}, "two columns are named"),
        ("submit,duration,gpus,mem\n1,1,1,16\n", {}, "memory has no unit, first at line 2.*mem_gb"),
        (CSV, {"columns": {"gpu": "gpus"}}, "--column: .* did you mean 'gpus'"),
        (CSV, {"columns": {"queue": "usr"}}, "did you mean 'user'"),
        (CSV, {"format": "slurm"}, "--format: unknown value"),
        (CSV, {"format": "swf"}, "no usable job.*--format"),
        (CSV, {"time_unit_s": 0}, "--time-unit"),
        (SWF_ROW, {"time_unit_s": 60}, "remove --time-unit"),
        (sacct({}, without=["Submit"]), {}, "no Submit column; run `sacct"),
        ("JobID    JobName  Partition\n7  a  gpu\n", {}, "--parsable2"),
        ("{x\n" * 200, {}, "more than 100 broken"),
    ],
)
def test_errors_name_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        read_trace(tmp_path / "absent")


@pytest.mark.parametrize(
    ("module", "limit", "what"),
    [
        (source, "MAX_TEXT_BYTES", "bytes"),
        (source, "MAX_RECORDS", "lines"),
        (source, "MAX_LINE_CHARS", "characters"),
        (tally, "MAX_JOBS", "jobs"),
        (tally, "MAX_TOTAL_TASKS", "tasks"),
    ],
)
def test_limits(read, monkeypatch, module, limit, what):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match=f"than 1 {what}"):
        read(gzip.compress(CSV.encode()))


@pytest.mark.parametrize("format", FORMATS)
def test_damage_never_ends_in_a_traceback(read, format):
    junk = ["", "nan", "-inf", "1e999", "9" * 5000, "-1", "0", "0001-01-01", "null", *'"|,;[{\n\0²']
    rng = random.Random(0)
    for _ in range(300):
        pieces = re.split(r"([\s,|=]+)", SAMPLES[format])
        for _ in range(rng.randint(1, 2)):
            pieces[rng.randrange(len(pieces))] = rng.choice(junk)
        with suppress(InputError):
            assert read("".join(pieces), format=rng.choice([format, None])).jobs


@pytest.mark.parametrize(
    ("name", "format", "jobs", "skipped"),
    [
        ("philly_chronus_SLO.csv.gz", "csv", 30_940, []),
        ("philly_103959.csv", "csv", 876, []),
        ("openb_pod_list_default.csv.gz", "openb", 8152 - 897, [897]),
        ("NASA-iPSC-1993-3.1-cln.swf.gz", "swf", 18_239, []),
        ("sacct_xdmod_phillips.log.gz", "sacct", 4285 - 239, [239]),
        ("sacct_slurm2sql_with_steps.txt", "sacct", 1, [3, 1]),
        ("yarn_inputsls.json", "sls", 2, []),
    ],
)
def test_public_traces(name, format, jobs, skipped):
    trace = read_trace(shared(f"traces/{name}"))
    assert (trace.format, len(trace.jobs), list(reasons(trace).values())) == (format, jobs, skipped)


def test_public_traces_keep_their_odd_jobs():
    philly = read_trace(shared("traces/philly_chronus_SLO.csv.gz"))
    assert sum(not size for size in sizes(philly)) == 205
    nasa = read_trace(shared("traces/NASA-iPSC-1993-3.1-cln.swf.gz"))
    assert sum(job.parts[0].runs_s == (0,) for job in nasa.jobs) == 173
    slurm = read_trace(shared("traces/sacct_xdmod_phillips.log.gz"))
    assert sum(bool(size.milligpus) for size in sizes(slurm)) == 2


@pytest.mark.parametrize(("kind", "count"), [("all", 1523), ("gpu", 1213)])
def test_public_node_lists(kind, count):
    nodes = read_nodes(shared(f"traces/openb_node_list_{kind}_node.csv"))
    assert (len(nodes), sum(len(node.gpus) for node in nodes)) == (count, 6212)


def with_dates(tmp_path, *dates, header="submit", **options):
    rows = "".join(f'"{date}",60,1\n' for date in dates)
    (file := tmp_path / "dates.csv").write_text(f"{header},duration,gpus\n{rows}")
    return read_trace(file, **options)


@pytest.mark.parametrize(
    "dates",
    [
        ("2025/03/13 00:00", "2025/04/01 14:30"),
        ("13.03.2025", "01.04.2025 14:30"),
        ("01/04/2025 14:30:00", "13/03/2025"),
        ("3/13/2025", "4/1/2025 2:30 PM"),
        ("3/13/25 0:00", "4/1/25 14:30"),
        ("13 Mar 2025", "April 1, 2025 16:30 +0200"),
        ("13-Mar-25", "Tue Apr 1 14:30:00 UTC 2025"),
    ],
)
def test_dates_are_read_in_any_form_that_has_one_reading(tmp_path, dates):
    expected = with_dates(tmp_path, "2025-03-13", "2025-04-01T14:30")
    assert with_dates(tmp_path, *dates) == expected


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (("03/04/2025", "05/04/2025"), "day first or month first"),
        (("13/03/25", "14/03/25"), "day first or year first"),
        (("13/03/2025", "03/14/2025"), "several orders"),
        (("45729.5", "45748.604"), "serial days"),
        (("45729", "45748"), "serial days"),
        (("20250313", "20250414"), "may be dates"),
        (("Mar 13", "10:30:00", "13 Mar 2025 10:00 CST"), "3 skipped: the submit time is not"),
    ],
)
def test_dates_with_two_readings_are_refused_with_the_cause(tmp_path, dates, message):
    with pytest.raises(InputError, match=message):
        with_dates(tmp_path, *dates)


def test_numbers_like_serial_days_are_read_once_their_unit_is_given(tmp_path):
    for how, gap_s in (({"header": "submit_days"}, 86400), ({"time_unit_s": 1}, 1)):
        first, second = with_dates(tmp_path, 45729, 45730, **how).jobs
        assert second.at - first.at == gap_s


def test_slurms_records_may_have_been_through_a_spreadsheet(tmp_path):
    days = {"Submit": "02.01.1970 00:00", "Start": "02.01.1970 00:01", "End": "13.01.1970 00:11"}
    (file := tmp_path / "jobs.csv").write_text(sacct(days, delimiter=";"))
    assert [job.at for job in read_trace(file).jobs] == [86400]


def test_a_note_names_the_cause_when_most_rows_are_skipped(tmp_path):
    [note, *_] = with_dates(tmp_path, "2025-03-13", "soon", "later").notes[::-1]
    assert "most rows were skipped (2 of 3), mainly because the submit time" in note
    (file := tmp_path / "jobs.txt").write_text(sacct({}, {"JobID": "7.0"}, {"JobID": "7.batch"}))
    assert read_trace(file).notes == []


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (
            "1,1 234,1,1G",
            "the run time has a thousands separator; remove it, first at line 2: '1 234'",
        ),
        ("1,####,1,1G", "the run time was saved from a column that was too narrow"),
        ("1,#DIV/0!,1,1G", "the run time is a spreadsheet's error"),
        ("1,N/A,1,1G", "the run time is missing"),
        ("1,5,two,1G", "the GPU count is not a plain number, first at line 2: 'two'"),
        ("1,5,1,16", "the memory has no unit, first at line 2: '16'"),
        ("1700000000000,5,1,1G", "may be in milliseconds; if so, give --time-unit ms"),
    ],
)
def test_a_skipped_value_is_shown_with_its_real_cause(read, row, said):
    with pytest.raises(InputError) as refusal:
        read(f"submit,duration,gpus,mem\n{row}\n")
    assert said in str(refusal.value)
