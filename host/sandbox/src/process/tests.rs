//! The parent against a child that says what no guest could make it say.

use callbox_core::config::{DEFAULT_GRANTS, Grant, Grants};
use callbox_core::plugin::view::Look;
use callbox_core::plugin::{Declaration, FileRequest, ModelRequest, Note, Request, TrackerCall};
use callbox_core::{Hook, Map, Name, Value};

use super::impostor::{FILE, Impostor, MODEL, done, framed, fuzz_parent};
use super::messages::{Failed, Report};

/// Any name at all, as only the host can make one.
fn name(path: &str) -> Name {
    serde_json::from_value(path.into()).unwrap()
}

fn publish(path: &str, bytes: usize) -> Report {
    Report::Request(Request::File(name(path), FileRequest::Publish(vec![0; bytes])))
}

fn line(text: &str) -> Report {
    Report::Message { is_warning: false, text: text.into() }
}

fn only(grants: &[Grant]) -> Grants {
    grants.iter().copied().collect()
}

/// A child that is configured, and will say `script` in its next order.
fn configured(grants: Grants, script: &[u8]) -> Impostor {
    let mut declared = Declaration::default();
    declared.every[Hook::Tensors as usize] = 1;
    let mut child = Impostor::new(grants, [&done(&declared), script].concat());
    child.configure().unwrap();
    child
}

/// The error of a hook in which a child makes one report some times over.
fn refusal(grants: Grants, report: &Report, times: usize) -> String {
    let mut child = configured(grants, &[framed(report).repeat(times), done(&())].concat());
    child.call().err().map(|halt| halt.to_string()).unwrap_or_default()
}

fn collect(name: &str) -> Request {
    Request::Collect { name: name.into(), rows: 1, is_expected: true }
}

#[test]
fn a_request_needs_its_grant() {
    let requests = [
        Request::Stop(String::new()),
        Request::Checkpoint,
        Request::File(name("f"), FileRequest::Remove),
        Request::Model(name("models/m"), ModelRequest::Load),
        Request::Restore,
        Request::ReportBest(None),
        Request::Set("rate".into(), 1.into()),
        collect("weights"),
        Request::Track(TrackerCall::Log, Map::new().into()),
    ];
    for request in requests {
        let (grants, report) = (request.grants(), Report::Request(request));
        assert_eq!(refusal(Grants::all(), &report, 1), "");
        let error = refusal(Grants::all() - only(grants), &report, 1);
        let grant = grants[0];
        assert!(error.contains(&format!("used the `{grant}` grant")), "{error}");
    }
    let labels = Report::Request(collect("labels"));
    assert!(refusal(only(&[Grant::Data]), &labels, 1).contains("`samples` grant"));
}

#[test]
fn paths_sizes_and_text_are_checked_again() {
    let request = Report::Request;
    let large = || Value::Bytes(vec![0; 100_000].into());
    for (report, times, says) in [
        (publish("../x", 0), 1, "cannot be read"),
        (publish("/x", 0), 1, "cannot be read"),
        (publish("models/../../x", 0), 1, "cannot be read"),
        (publish("a/.callbox-draft.x", 0), 1, "cannot be read"),
        (publish("./", 0), 1, "an empty path"),
        (publish("./Models/m", 0), 1, "a file among its models"),
        (request(Request::Model(name("f"), ModelRequest::Load)), 1, "a model among its files"),
        (publish("f", 2 << 20), 1, "`memory` limit"),
        (publish("f", 1 << 19), 5, "`memory` limit"),
        (request(Request::Checkpoint), 10_001, "`requests` limit"),
        (request(Request::Set("rate".into(), large())), 1, "`value_size` limit"),
        (request(Request::Set("x".repeat(257), 1.into())), 1, "name is too long"),
        (request(Request::Track(TrackerCall::Log, 1.into())), 1, "takes a mapping"),
        (request(collect("weights")), 17, "that collection"),
        (request(Request::Stop("\x1b[2J".into())), 1, "not a short line of text"),
        (line("all is well"), 1, "not a line of its own"),
        (line(&format!("[p] {}", "x".repeat(5000))), 1, "not a line of its own"),
        (line("[p] spam"), 200_000, "`log_rate` limit"),
        (Report::Denial("files".into()), 2, "repeats its denials"),
        (Report::Input("f".into()), 1, "read an input too late"),
        (Report::Done { failed: Some(Failed::Limit("x".into())), memory: 0 }, 1, "does not exist"),
    ] {
        let error = refusal(Grants::all(), &report, times);
        assert!(error.contains(says), "`{error}` should say `{says}`");
    }
}

#[test]
fn a_line_cannot_pass_for_the_hosts() {
    let script = [framed(&line("[p] a\ncallbox: \x1b[2Jb")), done(&())].concat();
    let mut child = configured(DEFAULT_GRANTS, &script);
    child.call().unwrap();
    let [Note::Message(_, line)] = &child.parent.output().notes[..] else { panic!() };
    assert_eq!(line, "[p] a callbox: [2Jb");
}

#[test]
fn a_read_needs_its_grant_and_never_gives_a_model() {
    let heard = |grants, path| {
        let read = Report::Look(Look::Read { name: name(path), offset: 0, len: u64::MAX });
        let mut child = configured(grants, &[framed(&read), done(&())].concat());
        child.call().unwrap();
        child.heard()
    };
    assert!(heard(only(&[Grant::Files]), "f").contains(FILE));
    assert!(!heard(Grants::all() - only(&[Grant::Files]), "f").contains(FILE));
    assert!(!heard(Grants::all(), "models/m").contains(MODEL));

    let input = [framed(&Report::Input("f".into())), done(&Declaration::default())].concat();
    for (grants, is_allowed) in [(only(&[Grant::Inputs]), true), (DEFAULT_GRANTS, false)] {
        let mut child = Impostor::new(grants, input.clone());
        assert_eq!(child.configure().is_ok(), is_allowed);
        assert_eq!(child.heard().contains(FILE), is_allowed);
    }
}

#[test]
fn a_child_cannot_declare_itself_a_grant() {
    let mut declared = Declaration { granted: Grants::all(), ..Declaration::default() };
    declared.every[Hook::Records as usize] = 1;
    let mut child = Impostor::new(DEFAULT_GRANTS, done(&declared));
    child.configure().unwrap();
    assert_eq!(child.parent.declaration().granted, DEFAULT_GRANTS);
    assert!(child.parent.access().check().unwrap_err().contains("the `data` grant"));

    declared.keep = Some(1);
    let error = Impostor::new(DEFAULT_GRANTS, done(&declared)).configure().unwrap_err();
    assert!(error.to_string().contains("may not turn checkpoints on"), "{error}");
}

#[test]
fn a_snapshot_is_only_state_and_within_its_limit() {
    let state = Map::from([("x".into(), Value::List(vec![Value::Null; 10_000]))]);
    let stop = [framed(&Report::Request(Request::Stop(String::new()))), done(&Map::new())].concat();
    for (script, says) in [(done(&state), "`state` limit"), (stop, "outside a hook")] {
        let mut child = configured(Grants::all(), &script);
        let error =
            child.parent.snapshot(&mut Default::default(), &mut ()).unwrap_err().to_string();
        assert!(error.contains(says), "`{error}` should say `{says}`");
    }
}

#[test]
fn a_message_that_is_cut_short_or_endless_fails_the_plugin() {
    let whole = framed(&publish("f", 100));
    for (script, says) in [(&whole[..50], "its process ended"), (&[0xff; 8], "`memory` limit")] {
        let error = configured(Grants::all(), script).call().unwrap_err().to_string();
        assert!(error.contains(says), "`{error}` should say `{says}`");
    }
}

#[test]
fn nothing_forbidden_comes_of_a_damaged_message() {
    let read = Report::Look(Look::Read { name: name("models/m"), offset: 0, len: 99 });
    let load = Report::Request(Request::Model(name("models/m"), ModelRequest::Load));
    let reports = [publish("a/b", 3), line("[p] hi"), read, load];
    let mut random = fastrand::Rng::with_seed(19);
    for _ in 0..1000 {
        let mut message = framed(random.choice(&reports).unwrap())[8..].to_vec();
        let at = random.usize(..message.len());
        message[at] = random.choice([0, 1, 2, 3, b'.', b'/', b'\n', 0xff]).unwrap();
        let start = [random.u8(..), random.u8(..), 1, message.len() as u8];
        fuzz_parent(&[&start[..], &message].concat());
    }
}
