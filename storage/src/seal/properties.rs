//! What holds of any sealed record.

use holdover_config::MasterKey;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use ring::aead::NONCE_LEN;

use super::cipher::{HEADER_LEN, MAGIC};
use super::*;
use crate::SessionId;

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..64).prop_map(String::from_iter)
}

/// Few numbers, so that two slots are often nearly the same.
fn slot() -> impl Strategy<Value = Slot> {
    let id = |n: u128| uuid::Uuid::from_u128(n).to_string();
    prop_oneof![
        proptest::sample::select(
            &[Slot::Request, Slot::State, Slot::Outcome, Slot::Snapshot, Slot::Control][..]
        ),
        (0..12).prop_map(Slot::Part),
        (0..12i64, 0..12i64).prop_map(|(marks, text)| Slot::Log(Position { marks, text })),
        (0..2u128).prop_map(move |n| Slot::Decision(id(n).parse().unwrap())),
        (0..2u128).prop_map(move |n| Slot::Answer(id(n).parse().unwrap())),
        (0..2u128).prop_map(move |n| Slot::Receipt(id(n).parse().unwrap())),
    ]
}

/// Of a new session.
fn key(run: RunId) -> RunKey {
    let keyring = Keyring::new(&[[1; 32].into()]);
    let wrapped = keyring.generate(keyring.ids()[0], "acme", SessionId::generate()).unwrap();
    keyring.run_key(&wrapped, "acme", run).unwrap()
}

proptest! {
    #[test]
    fn a_record_opens_in_its_own_place_and_in_no_other(value in text(), own in slot(), other in slot()) {
        let key = key(RunId::generate());
        let record = key.seal(own, &value);
        prop_assert_ne!(&key.seal(own, &value), &record, "a nonce was used twice");
        prop_assert_eq!(key.open::<String>(other, &record).is_ok(), other == own);
        let of_globex = RunKey { company: "globex".into(), ..key.clone() };
        for stranger in [key.for_run(RunId::generate()), self::key(key.run), of_globex] {
            prop_assert!(stranger.open::<String>(own, &record).is_err());
        }
        prop_assert_eq!(key.open(own, &record), Ok(value));
    }

    #[test]
    fn damage_never_gives_another_value(
        value in text(),
        at in any::<Index>(),
        bits in 1..=u8::MAX,
        more in vec(any::<u8>(), 1..40),
    ) {
        let key = key(RunId::generate());
        let record = key.seal(Slot::State, &value);
        let (open, at) = (|it: &[u8]| key.open::<String>(Slot::State, it), at.index(record.len()));
        let mut flipped = record.clone();
        flipped[at] ^= bits;
        // The place's tag only explains a failure.
        let is_in_tag = (MAGIC.len() + 1..HEADER_LEN - NONCE_LEN).contains(&at);
        prop_assert_eq!(open(&flipped).ok(), is_in_tag.then_some(value));
        for damaged in [record[..at].to_vec(), [&record[..], &more].concat(), more] {
            prop_assert!(open(&damaged).is_err());
        }
    }

    #[test]
    fn a_pass_opens_for_its_purpose_at_any_server_that_has_its_key(value in text(), purpose in text()) {
        let [old, new] = [1, 2].map(|byte| MasterKey::from([byte; 32]));
        let maker = Keyring::new(std::slice::from_ref(&old));
        let pass = maker.seal_pass(maker.ids()[0], "view", &value).unwrap();
        prop_assert_eq!(maker.open_pass::<String>(&purpose, &pass).is_some(), purpose == "view");
        prop_assert_eq!(Keyring::new(std::slice::from_ref(&new)).open_pass::<String>("view", &pass), None);
        prop_assert_eq!(Keyring::new(&[new, old]).open_pass("view", &pass), Some(value));
    }
}
