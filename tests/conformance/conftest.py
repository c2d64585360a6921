import json
from pathlib import Path

HERE = Path(__file__).parent


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    if "yarn_case" in metafunc.fixturenames:
        cases = json.loads(Path(option("yarn_cases") or HERE / "yarn_cases.json").read_text())
        metafunc.parametrize(
            "yarn_case", cases["cases"], ids=[case["id"] for case in cases["cases"]]
        )
    if "spark_case" in metafunc.fixturenames:
        lines = Path(option("spark_cases") or HERE / "spark_cases.jsonl").read_text().splitlines()
        cases = [json.loads(line) for line in lines if line.strip()]
        metafunc.parametrize("spark_case", cases, ids=[case["id"] for case in cases])
