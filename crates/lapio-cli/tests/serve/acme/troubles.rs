//! An authority that fails midway, insists on a contact, or wants a certificate renewed early.

use std::fs;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use lapio::tls::Identity;
use serde_json::{Value, json};

use super::gateway::{Gateway, Script};
use super::*;

const BEHIND: u16 = 14001;

fn with_gateway(valid_seconds: u64, script: Script) -> (Scene, Gateway) {
    let mut scene = Scene::new();
    scene.start_authority_at(BEHIND, valid_seconds);
    let gateway = Gateway::start(&scene, BEHIND, script);
    (scene, gateway)
}

#[test]
#[ignore = "needs pebble and curl"]
fn a_failure_at_any_late_step_costs_no_second_order() {
    let (scene, gateway) = with_gateway(90 * DAY, Script::default());
    let steps =
        [("/my-order", false), ("/finalize", false), ("/finalize", true), ("/certZ", false)];
    for (count, (path, loses_only_the_answer)) in steps.into_iter().enumerate() {
        *gateway.script() =
            Script { outage: (path, 1), loses_only_the_answer, ..Script::default() };
        let name = format!("n{count}.test");
        let server = scene.serve(HTTP, &format!("acme = 'state'\nsite = '{name}=root'"));
        wait_for_certificates(&server, 1);
        assert_eq!(scene.visit(&name, HTTP, &[]).0, "hello");
        assert_eq!(
            (gateway.heard("/order-plz").len(), gateway.script().outage.1),
            (1, 0),
            "{path}"
        );
        assert!(!scene.stored("state", &format!("{name}.order")).exists());
    }
}

#[test]
#[ignore = "needs pebble and curl"]
fn an_unfinished_order_outlasts_a_restart_but_not_the_authoritys_memory_of_it() {
    let (mut scene, gateway) = with_gateway(90 * DAY, Script::default());
    for (name, is_forgotten) in [("a.test", false), ("b.test", true)] {
        *gateway.script() = Script { outage: ("/certZ", usize::MAX), ..Script::default() };
        let settings = format!("acme = 'state'\nsite = '{name}=root'");
        scene.serve(HTTP, &settings).message("503");
        let kept = scene.stored("state", &format!("{name}.order"));
        assert_eq!(kept.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        if is_forgotten {
            scene.stop_authority();
            scene.start_authority_at(BEHIND, 90 * DAY);
        }
        gateway.script().outage.1 = 0;
        let server = scene.serve(HTTP, &settings);
        wait_for_certificates(&server, 1);
        assert_eq!(scene.visit(name, HTTP, &[]).0, "hello");
        assert_eq!(gateway.heard("/order-plz").len(), 1 + usize::from(is_forgotten));
    }
}

#[test]
#[ignore = "needs pebble and curl"]
fn an_authority_that_insists_on_a_contact_gets_it_with_the_new_account() {
    let (scene, gateway) =
        with_gateway(90 * DAY, Script { requires_contact: true, ..Script::default() });
    let serve = |folder: &str, email: &str, name: &str| {
        let settings = format!("acme = '{folder}'\nacme-email = '{email}'\nsite = '{name}=root'");
        wait_for_certificates(&scene.serve(HTTP, &settings), 1);
    };
    serve("new", "me@a.test", "a.test");
    assert_eq!(gateway.heard("/sign-me-up")[0]["contact"], json!(["mailto:me@a.test"]));
    serve("new", "other@a.test", "b.test");
    assert_eq!(gateway.heard("/my-account"), [json!({ "contact": ["mailto:other@a.test"] })]);

    // A key for which no account was ever made.
    scene.install_format_1("old");
    serve("old", "me@a.test", "c.test");
}

#[test]
#[ignore = "needs pebble and curl"]
fn a_certificate_that_the_authority_recalls_is_renewed_at_once() {
    for refuses_replacing in [false, true] {
        let (scene, gateway) = with_gateway(90 * DAY, Script::default());
        wait_for_certificates(&scene.serve(HTTP, ONE_SITE), 1);
        let pem = fs::read(scene.stored("state", "a.test.pem")).unwrap();
        let first = Identity::from_pem(&pem, &pem).unwrap();
        let id = [first.authority_key_id().unwrap(), first.serial_number()];
        let id = id.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");

        *gateway.script() = Script { recalls_first: true, refuses_replacing, ..Script::default() };
        let server = scene.serve(HTTP, ONE_SITE);
        server.message("see https://ca.test/ incident");
        wait_for_certificates(&server, 1);
        assert_ne!(fs::read(scene.stored("state", "a.test.pem")).unwrap(), pem);
        eventually("it asks about the new one", || gateway.heard("/when/").len() == 2);
        assert_eq!(gateway.heard(&format!("/when/{id}")).len(), 1);
        let replaced: Vec<_> =
            gateway.heard("/order-plz").iter().map(|it| it["replaces"].clone()).collect();
        assert_eq!(replaced, [id.into(), Value::Null][..1 + usize::from(refuses_replacing)]);
        assert_eq!([FAILED, "acme_due_certificates"].map(|it| server.metric(it)), [0, 0]);
    }
}
