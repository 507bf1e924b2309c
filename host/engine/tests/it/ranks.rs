//! What several ranks need before and while they train.

use std::time::Duration;

use callbox_core::Hook;
use callbox_core::plugin::Request;
use callbox_test_kit::Toy;
use callbox_test_kit::ranks::on_ranks;
use tempfile::TempDir;

use crate::closures::{Closure, Launch};
use crate::plugins;

#[test]
fn a_folder_that_the_ranks_do_not_share_is_refused_before_training() {
    let disks = TempDir::new().unwrap();
    let errors = on_ranks(2, |group| {
        let dir = disks.path().join(group.rank().to_string());
        let mut launch = Launch::new(&dir, vec![("backup", plugins::backup(0))]);
        launch.options.group = Some(group);
        launch.open(&mut Toy::default()).err().unwrap().to_string()
    });
    assert!(errors.iter().all(|error| error.contains("do not share their folder")), "{errors:?}");
}

#[test]
fn a_stop_takes_effect_on_the_same_step_however_often_the_ranks_check_in() {
    for grace in [Duration::from_nanos(1), Duration::from_secs(1000)] {
        let dir = TempDir::new().unwrap();
        let steps = on_ranks(2, |group| {
            let stop = Closure::on(&[], |now| now.ask(Request::Stop("enough".into())));
            let plugins = vec![("stop", stop.every(Hook::IterationEnd, 3))];
            let mut launch = Launch { sync_every: 10, grace, ..Launch::new(dir.path(), plugins) };
            launch.options.group = Some(group);
            let toy = &mut Toy::default();
            let mut run = launch.open(toy).unwrap();
            (1..).find(|&step| {
                run.end_iteration(step, &[], toy).unwrap();
                run.progress().should_stop()
            })
        });
        assert_eq!(steps, [Some(10); 2]);
    }
}
