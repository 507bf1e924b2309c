mod crash;
mod failure;
mod header;
mod hostile;
mod isolation;
mod policy;
mod process;
mod shape;
mod train_begin;

/// Runs a test in a process of its own, so that its memory is its own, and returns true there.
fn is_alone(test: &str) -> bool {
    const MARK: &str = "CALLBOX_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--exact", test, "--nocapture"]).env(MARK, "1").output().unwrap();
    let (out, errors) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && out.contains("ok. 1 passed"), "{out}{errors}");
    print!("{errors}");
    false
}

/// A line of `/proc/self/status`, such as `VmRSS`, in MiB.
fn memory(key: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(key)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// The lines of a run's audit log that record one kind of event.
fn audit(dir: &std::path::Path, event: &str) -> Vec<serde_json::Value> {
    let log = std::fs::read_to_string(dir.join(".callbox/audit.jsonl")).unwrap();
    let lines = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    lines.filter(|line| line["event"] == event).collect()
}
