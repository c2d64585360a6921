"""PyPI's pyspark, unmodified, on two agents."""

import re
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import psutil
import pytest

from rota.hadoop.messages import pb
from tests.support import manual
from tests.support.hadoop import plain_session
from tests.support.live import Site, until, words_in
from tests.support.needs import require

pytestmark = pytest.mark.timeout(600)

PATIENCE_S = 240
PRELUDE = """
import os, sys, time
from pathlib import Path
from pyspark import SparkContext, TaskContext
sc = SparkContext()
def wait_for(condition):
    while not condition():
        time.sleep(0.1)
def shuffle():
    wait_for(lambda: sc._jsc.sc().getExecutorMemoryStatus().size() > 2)
    pairs = sc.parallelize(range(1000), 8).map(lambda n: (n % 3, (n, {os.environ["ROTA_NODE"]})))
    sums = sorted(pairs.reduceByKey(lambda a, b: (a[0] + b[0], a[1] | b[1])).collect())
    print("ANSWER", [total for _, (total, _) in sums], sorted(set().union(*(nodes for _, (_, nodes) in sums))))
"""
ANSWER = "ANSWER [166833, 166167, 166500] ['a', 'b']"


class Spark(Site):
    def open(self):
        self.spark = Path(find_spec("pyspark").origin).parent
        queues = self.write(
            "queues.yaml", "scheduler: {placement: spread}\nqueues: {default: , other: }"
        )
        self.server_process = self.server("--hadoop", "127.0.0.1:0", "--config", queues)
        for name in "ab":
            self.agent(name, "--cpus", "4", "--mem", "8G", "--gpus", "1", "--work-dir", self.folder)
        exports = self.rota("hadoop", "env").stdout
        self.env |= dict(re.findall("export (.*?)=(.*)", exports))
        self.env |= {
            "SPARK_HOME": str(self.spark),
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_LOCAL_IP": "127.0.0.1",
        }

    def settings(self):
        quick = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        return {
            "yarn.stagingDir": str(self.folder),
            "yarn.appMasterEnv.SPARK_LOCAL_IP": "127.0.0.1",
            "executorEnv.SPARK_LOCAL_IP": "127.0.0.1",
            "ui.enabled": "false",
            **dict.fromkeys(
                [f"{who}.extraJavaOptions" for who in ("driver", "executor", "yarn.am")], quick
            ),
        }

    def follow_the_guide(self, program):
        """Types its lines, with the tests' settings in `spark-defaults.conf`. Gives the output."""
        self.write("job.py", PRELUDE + program)
        settings = (f"spark.{key} {value}\n" for key, value in self.settings().items())
        self.write("spark-defaults.conf", "".join(settings))
        (block,) = manual.blocks(manual.sections("guides/spark.md")["Submitting"])
        script = "\n".join(["exec 2>&1", *(line for _, line, _ in manual.typed(block))])
        env = {"SPARK_CONF_DIR": str(self.folder)}
        shell = self.start(prefix=["bash", "-ec", script], env=env)
        output, _ = shell.communicate(timeout=2 * PATIENCE_S)
        assert shell.returncode == 0, output[-3000:]
        return output

    def spark_submit(self, name, program, mode, *options, **conf):
        settings = {
            "yarn.jars": f"local:{self.spark}/jars/*",
            **self.settings(),
            **{key.replace("_", "."): value for key, value in conf.items()},
        }
        words = [
            word for key, value in settings.items() for word in ("--conf", f"spark.{key}={value}")
        ]
        script = self.write(f"{name}.py", PRELUDE + program)
        command = [
            self.spark / "bin/spark-submit",
            "--master",
            "yarn",
            "--deploy-mode",
            mode,
            "--name",
            name,
        ]
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [*command, *words, *options, script],
                env=self.env,
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        self.processes[process.pid] = process
        process.log = self.folder / f"{name}.log"

        def job():
            assert process.poll() is None, process.log.read_text()[-3000:]
            return next((each.id for each in self.client.list() if each.name == name), None)

        process.job = until(job, PATIENCE_S)
        return process

    def yarn(self, *words):
        tool = "org.apache.hadoop.yarn.client.cli.ApplicationCLI"
        path = f"{self.env['HADOOP_CONF_DIR']}:{self.spark}/jars/*"
        done = subprocess.run(
            ["java", "-cp", path, tool, "application", *words],
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    def executors(self, job, state="running"):
        return [
            task
            for task in self.client.status(job).tasks
            if task.role == "worker" and task.state == state
        ]

    def jvms(self, *words):
        """Those that run in this cluster's folder."""
        found = psutil.process_iter(["name", "cwd", "cmdline"])
        return [
            each
            for each in found
            if each.info["name"] == "java"
            and (each.info["cwd"] or "").startswith(str(self.folder))
            and all(word in " ".join(each.info["cmdline"]) for word in words)
        ]

    def outcome(self, process):
        return process.wait(PATIENCE_S), self.client.wait(process.job, timeout=PATIENCE_S).state


@pytest.fixture
def spark(tmp_path):
    require(find_spec("pyspark") and shutil.which("java"), "pyspark and Java; see `make setup-all`")
    with closing(Spark(tmp_path)) as site:
        site.open()
        yield site
        assert site.jvms() == []
        assert list(tmp_path.glob("rota-work-*/*")) == []


def test_two_applications_in_different_queues_shuffle_across_two_agents_in_both_modes(spark):
    meet = f"Path('{spark.folder}', sc.appName).touch()\nwait_for(lambda: all(Path('{spark.folder}', n).exists() for n in ('job.py', 'two')))\n"
    cluster = spark.spark_submit("two", meet + "shuffle()", "cluster", "--queue", "other")
    assert ANSWER in spark.follow_the_guide(meet + "shuffle()")
    assert spark.outcome(cluster) == (0, "succeeded")
    client = spark.client.wait(str(int(cluster.job) + 1), timeout=PATIENCE_S)
    assert (client.state, client.queue) == ("succeeded", "root.default")
    assert ANSWER in spark.rota("logs", cluster.job, "--task", "master.0").stdout
    assert "Finished task" in spark.rota("logs", cluster.job, "--task", "worker.0").stderr
    assert spark.client.status(cluster.job).queue == "root.other"


def test_a_killed_executor_is_replaced_and_a_killed_master_has_a_second_attempt(spark):
    go = spark.folder / "go"
    run = spark.spark_submit("hardy", f"wait_for(Path('{go}').exists)\nshuffle()", "cluster")
    until(lambda: len(spark.jvms("ExecutorBackend")) == 2, PATIENCE_S)
    spark.jvms("ExecutorBackend")[0].kill()
    until(
        lambda: spark.executors(run.job, "failed") and len(spark.executors(run.job)) == 2,
        PATIENCE_S,
    )
    spark.jvms("ApplicationMaster")[0].kill()
    until(lambda: spark.client.status(run.job).tasks[0].attempt == 2, PATIENCE_S)
    go.touch()
    assert spark.outcome(run) == (0, "succeeded")
    assert ANSWER in spark.output(run.job)
    assert len({each.node for each in spark.client.status(run.job).tasks[0].attempts}) == 2


def test_archives_gpus_and_dynamic_allocation_through_a_restart_of_the_server(spark):
    (spark.folder / "word").write_text("unpacked")
    with tarfile.open(spark.folder / "data.tar.gz", "w:gz") as archive:
        archive.add(spark.folder / "word", "word")
    go, end = spark.folder / "go", spark.folder / "end"
    program = f"""
def task(_):
    wait_for(Path('{go}').exists)
    return Path("data/word").read_text(), TaskContext.get().resources()["gpu"].addresses, os.environ["CUDA_VISIBLE_DEVICES"]
print("SAW", sc.parallelize(range(2), 2).map(task).collect())
wait_for(Path('{end}').exists)
"""
    run = spark.spark_submit(
        "elastic",
        program,
        "client",
        *("--archives", "data.tar.gz#data"),
        dynamicAllocation_enabled="true",
        dynamicAllocation_executorIdleTimeout="3s",
        executor_resource_gpu_amount=1,
        task_resource_gpu_amount=1,
        executor_resource_gpu_discoveryScript=f"{spark.env['HADOOP_CONF_DIR']}/find-gpus.sh",
    )
    until(lambda: len(spark.jvms("ExecutorBackend")) == 2, PATIENCE_S)
    assert [task.gpus for task in spark.executors(run.job)] == [[0], [0]]
    masters = re.search(
        r"scheduler.address</name><value>(.*?)<",
        Path(spark.env["HADOOP_CONF_DIR"], "yarn-site.xml").read_text(),
    )[1]
    spark.kill(spark.server_process)
    spark.server("--hadoop", masters)
    go.touch()
    until(lambda: "SAW" in run.log.read_text() and not spark.executors(run.job), PATIENCE_S)
    end.touch()
    assert spark.outcome(run) == (0, "succeeded")
    assert f"SAW {[('unpacked', ['0'], '0')] * 2}" in run.log.read_text()
    assert spark.client.status(run.job).tasks[0].attempt == 1


def test_a_failing_job_exits_with_an_error(spark):
    run = spark.spark_submit(
        "faulty",
        "raise ValueError('no good')",
        "cluster",
        "--num-executors",
        "1",
        yarn_maxAppAttempts=1,
    )
    assert spark.outcome(run) == (1, "failed")
    assert "no good" in spark.output(run.job)


def test_hadoops_own_tool_shows_and_kills_an_application(spark):
    run = spark.spark_submit("endless", "time.sleep(999)", "cluster", "--num-executors", "1")
    until(lambda: spark.jvms("ExecutorBackend"), PATIENCE_S)
    application = re.search(r"application_\d+_\d+", run.log.read_text())[0]
    assert re.search(
        "Application-Type : SPARK.*State : RUNNING", spark.yarn("-status", application), re.S
    )
    spark.yarn("-kill", application)
    assert spark.outcome(run) == (1, "cancelled")


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_the_web_ui_opens_at_the_tracking_url_that_spark_submit_prints(spark, mode):
    end = spark.folder / "end"
    program = f"Path('{spark.folder}/ui').write_text(sc.uiWebUrl)\nwait_for(Path('{end}').exists)"
    run = spark.spark_submit("shown", program, mode, "--num-executors", "1", ui_enabled="true")
    link = until(lambda: re.search(r"tracking URL: (http\S+)", run.log.read_text()), PATIENCE_S)[1]
    until((spark.folder / "ui").exists, PATIENCE_S)
    direct, visitor = words_in(spark.folder / "ui")[0], plain_session()

    page, base = visitor.get(link), link.partition("?")[0]
    assert (page.url, "Spark Jobs" in page.text) == (f"{base}jobs/", True)
    parts = {urljoin(page.url, each) for each in re.findall(r'(?:href|src)="(/[^"]*)"', page.text)}
    assert len(parts) > 10
    assert [each for each in parts if not (each.startswith(base) and visitor.get(each).ok)] == []
    assert visitor.get(f"{base}api/v1/applications").json()[0]["name"] == "shown"

    # To Spark's filter, another address is another machine.
    elsewhere = HTTPConnection("127.0.0.1", urlsplit(direct).port, source_address=("127.0.0.2", 0))
    with closing(elsewhere):
        elsewhere.request("GET", "/environment/")
        sent_to = elsewhere.getresponse().headers["Location"]
    assert urlsplit(sent_to).netloc == urlsplit(link).netloc
    assert "Spark Properties" in visitor.get(sent_to).text
    end.touch()
    assert spark.outcome(run) == (0, "succeeded")


def test_spark_moves_its_executor_off_a_node_that_is_drained(spark):
    spark.rota("node", "drain", "b")
    end = spark.folder / "end"
    # Spark knows a node by its address. Only this one has room for the executor at first.
    options = ("--cpus", "8", "--mem", "8G", "--work-dir", spark.folder)
    spark.agent("c", *options, "--address", "127.0.0.3")
    program = f"sc.parallelize([1], 1).count()\nprint('BEGUN', flush=True)\nwait_for(Path('{end}').exists)"
    size = ("--num-executors", "1", "--executor-cores", "5")
    run = spark.spark_submit("polite", program, "client", *size, decommission_enabled="true")
    until(lambda: "BEGUN" in run.log.read_text(), PATIENCE_S)
    spark.agent("d", *options, "--address", "127.0.0.4")
    assert [each.node for each in spark.executors(run.job)] == ["c"]
    spark.rota("node", "drain", "c")
    until(lambda: [each.node for each in spark.executors(run.job)] == ["d"], PATIENCE_S)
    end.touch()
    assert spark.outcome(run) == (0, "succeeded")


READ_AS_HADOOP = """
import sys
from pyspark.java_gateway import launch_gateway
protos = getattr(launch_gateway().jvm, "org.apache.hadoop.yarn.proto.YarnServiceProtos$AllocateResponseProto")
print(protos.parseFrom(bytes.fromhex(sys.argv[1])).toString())
"""


def test_hadoops_own_classes_read_node_updates_and_preemptions_as_rota_means_them(spark):
    report = {"node": {"host": "h"}, "state": "NS_LOST", "update_type": "NODE_UNUSABLE"}
    negotiable = {"resources": [{"request": {"count": 1}}], "containers": [{"id": {"id": 3}}]}
    answer = pb.AllocateResponse(
        updated_nodes=[{**report, "rack": "/r", "containers": 4, "health_report": "silent"}],
        preempt={"strict": {"containers": [{"id": {"id": 2}}]}, "negotiable": negotiable},
    )
    command = [sys.executable, "-c", READ_AS_HADOOP, answer.SerializeToString().hex()]
    read = subprocess.run(command, env=spark.env, capture_output=True, text=True, check=True)
    assert " ".join(read.stdout.split()) == (
        'updated_nodes { nodeId { host: "h" } rackName: "/r" numContainers: 4 node_state: NS_LOST '
        'health_report: "silent" node_update_type: NODE_UNUSABLE } '
        "preempt { strictContract { container { id { id: 2 } } } "
        "contract { resource { resource { num_containers: 1 } } container { id { id: 3 } } } }"
    )
