"""Scripts as people really save them get a message that names the cause."""

import pytest

from rota.slurm.parse.directives import read_directives

CASES = {
    "#SBATCH -t 5\necho hi\n": "must begin with #! and its interpreter",
    "echo hi\n": "must begin with #! and its interpreter",
    "\n#!/bin/bash\necho hi\n": "its #! is on line 2",
    "# mine\r\n\r\n#!/bin/bash\r\n#SBATCH -t 5\r\n": "its #! is on line 3",
    "\ufeff #!/bin/bash\necho hi\n": "there is a space before it",
    "#!/bin/sh\n#SBATCH --job-name=\u201cmy job\u201d\ntrue\n": "line 2: \u201c is a curly quote",
    "#!/bin/sh\n\n#SBATCH -J \u2018one\u2019\ntrue\n": "line 3: \u2018 is a curly quote",
}


@pytest.mark.parametrize(("script", "said"), CASES.items())
def test_submit_names_the_real_fault_of_a_script(lab, script, said):
    (lab.folder / "job.sh").write_bytes(script.encode())
    assert said in lab.rota("submit", "-f", "job.sh", code=2).stderr


def test_a_job_file_with_a_script_in_it_is_still_a_job_file(lab):
    lab.write("job.sh", "name: mine\nscript: |\n  #!/bin/sh\n  echo hi\n")
    assert lab.rota("run", "-f", "job.sh").stdout == "hi\n"


def test_curly_quotes_within_a_value_or_a_comment_are_text():
    script = '#!/bin/sh\n#SBATCH -J it\u2019s --comment="\u201ca\u201d" # \u201cb\u201d\n'
    given = read_directives(script, "job.sh")
    assert (given["job-name"], given["comment"]) == ("it\u2019s", "\u201ca\u201d")
