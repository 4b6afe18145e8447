import json

from tests.processes import tfscope
from tfscope.collectors.inject import unsupported_machine


def test_doctor_tries_things_out_and_names_a_broken_configuration(tmp_path):
    (tmp_path / "daemon.toml").write_text("max_disk_mb = 'lots'")
    done = tfscope("doctor", "--json", env={"TFSCOPE_HOME": str(tmp_path)})
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert checks["injection"]["status"] == ("limited" if unsupported_machine() else "ok")
    assert any(word in checks["sandbox"]["detail"] for word in ("sandbox, and write to", "no sandbox"))
    assert checks["daemon"]["status"] == "limited" and "max_disk_mb" in checks["daemon"]["detail"]
    assert all(check["remedy"] for check in checks.values() if check["status"] == "limited")
