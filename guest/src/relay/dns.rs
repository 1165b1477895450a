//! Reads a DNS query that work has sent, and writes the reply.

use std::net::{Ipv4Addr, Ipv6Addr};

use hotcell_protocol::message::is_beneath_localhost;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

/// The length of a message's header, whose flags are followed by the counts of its four sections.
const HEADER: usize = 12;

/// Returns the reply to `query`, or `None` if it is no plain query. `look_up` gives the address
/// that stands for a name.
pub async fn answer(
    query: &[u8],
    look_up: impl AsyncFnOnce(String) -> Option<Ipv4Addr>,
) -> Option<Vec<u8>> {
    let query = question_alone(query)?;
    let query = Packet::parse(&query).ok()?;
    let question = query.questions.first()?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(
        PacketFlag::AUTHORITATIVE_ANSWER
            | PacketFlag::RECURSION_DESIRED
            | PacketFlag::RECURSION_AVAILABLE,
    );
    reply.questions.push(question.clone());
    // Other kinds of record are empty for every name, and are no reason to ask a person.
    if let QTYPE::TYPE(kind @ (TYPE::A | TYPE::AAAA)) = question.qtype {
        let name = dotted(&question.qname).to_ascii_lowercase();
        let is_loopback = name == "localhost" || is_beneath_localhost(&name);
        // A policy may lead a name beneath `localhost` elsewhere, so the brain has the first word.
        let address = if is_own(&name) { None } else { look_up(name.clone()).await };
        let record = match (address, kind) {
            (Some(address), TYPE::A) => Some(RData::A(address.into())),
            (Some(_), _) => None,
            (None, TYPE::AAAA) if is_loopback => Some(RData::AAAA(Ipv6Addr::LOCALHOST.into())),
            (None, _) if is_loopback || is_own(&name) => {
                (kind == TYPE::A).then(|| RData::A(Ipv4Addr::LOCALHOST.into()))
            }
            (None, _) => {
                *reply.rcode_mut() = RCODE::NameError;
                None
            }
        };
        // It is not to be kept, since the policy may change.
        let answer = |record| ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, record);
        reply.answers.extend(record.map(answer));
    }
    reply.build_bytes_vec().ok()
}

/// A plain query of one question, with its other sections counted as empty. So PID 1 parses no
/// record that work has made up.
fn question_alone(message: &[u8]) -> Option<Vec<u8>> {
    const REPLY_OR_OPCODE: u8 = 0xf8;
    let (header, rest) = message.split_first_chunk::<HEADER>()?;
    let is_plain = header[2] & REPLY_OR_OPCODE == 0 && header[4..6] == [0, 1];
    is_plain.then(|| [&header[..2], &[0, 0, 0, 1], &[0; 6], rest].concat())
}

/// A container's `/etc/hosts` may lack its name, and some programs do not read that file.
fn is_own(name: &str) -> bool {
    name == "localhost"
        || name.as_bytes().eq_ignore_ascii_case(rustix::system::uname().nodename().to_bytes())
}

fn dotted(name: &Name) -> String {
    let labels: Vec<_> = name.as_bytes().map(String::from_utf8_lossy).collect();
    labels.join(".")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_question_panics(rest in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..40)) {
            let message = [&[0, 7, 1, 0, 0, 1, 0, 9, 0, 9, 0, 9][..], &rest].concat();
            let query = question_alone(&message).unwrap();
            if let Ok(packet) = Packet::parse(&query) {
                prop_assert!(packet.answers.is_empty() && packet.questions.len() == 1);
                prop_assert!(dotted(&packet.questions[0].qname).len() < 1024);
            }
        }
    }
}
