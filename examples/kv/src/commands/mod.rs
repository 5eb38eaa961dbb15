//! The table of commands, and the checks that all of them share.

mod admin;
mod blocking;
mod clients;
mod keys;
mod lists;
mod pubsub;
mod strings;
mod transaction;

use twinloop::{ConnId, Cx};

use self::Run::{Control, Data, PubSub};
pub use self::blocking::Blocked;
use self::keys::TimeArg;
use self::lists::End;
use self::pubsub::Kind;
pub use self::pubsub::Subscriptions;
pub use self::transaction::Transaction;
use crate::db::Db;
use crate::parser::{self, Args};
use crate::reply::{Error, Outcome};
use crate::server::{Client, Server};

type ServerFn = fn(&mut Server, &mut Cx, ConnId, &Args) -> Outcome<'static>;

pub enum Run {
    /// It needs only the data, so the log can replay it.
    Data(for<'a> fn(&'a mut Db, &Args) -> Outcome<'a>),
    Server(ServerFn),
    /// A subscriber may send it.
    PubSub(ServerFn),
    /// It runs at once, even in a transaction.
    Control(ServerFn),
}

pub struct Command {
    /// In lower case. A subcommand's is `command|subcommand`.
    pub name: &'static str,
    /// The number of words, with the name; if negative, the least number.
    arity: isize,
    pub run: Run,
}

const fn command(name: &'static str, arity: isize, run: Run) -> Command {
    Command { name, arity, run }
}

/// Searched in order, so the busiest come first.
static COMMANDS: &[Command] = &[
    command("get", 2, Data(strings::get)),
    command("set", -3, Data(strings::set)),
    command("mget", -2, Data(strings::mget)),
    command("mset", -3, Data(strings::mset)),
    command("incr", 2, Data(|db, args| strings::add(db, args, 1))),
    command("decr", 2, Data(|db, args| strings::add(db, args, -1))),
    command("incrby", 3, Data(|db, args| strings::add(db, args, integer(args[2])?))),
    command("decrby", 3, Data(strings::decrby)),
    command("lpush", -3, Data(|db, args| lists::push(db, args, End::Left))),
    command("rpush", -3, Data(|db, args| lists::push(db, args, End::Right))),
    command("lpop", -2, Data(|db, args| lists::pop(db, args, End::Left))),
    command("rpop", -2, Data(|db, args| lists::pop(db, args, End::Right))),
    command("llen", 2, Data(lists::llen)),
    command("lrange", 4, Data(lists::lrange)),
    command("blpop", -3, Run::Server(Server::blpop)),
    command("ping", -1, PubSub(Server::ping)),
    command("publish", 3, Run::Server(Server::publish)),
    command("del", -2, Data(keys::del)),
    command("exists", -2, Data(keys::exists)),
    command("expire", -3, Data(|db, args| keys::expire(db, args, TimeArg::EX))),
    command("pexpire", -3, Data(|db, args| keys::expire(db, args, TimeArg::PX))),
    command("expireat", -3, Data(|db, args| keys::expire(db, args, TimeArg::EXAT))),
    command("pexpireat", -3, Data(|db, args| keys::expire(db, args, TimeArg::PXAT))),
    command("ttl", 2, Data(|db, args| keys::ttl(db, args, 1000))),
    command("pttl", 2, Data(|db, args| keys::ttl(db, args, 1))),
    command("persist", 2, Data(keys::persist)),
    command("multi", 1, Control(Server::multi)),
    command("exec", 1, Control(Server::exec)),
    command("discard", 1, Control(Server::discard)),
    command("subscribe", -2, PubSub(|s, cx, c, args| s.subscribe(cx, c, args, Kind::Channel))),
    command("psubscribe", -2, PubSub(|s, cx, c, args| s.subscribe(cx, c, args, Kind::Pattern))),
    command("unsubscribe", -1, PubSub(|s, cx, c, args| s.unsubscribe(cx, c, args, Kind::Channel))),
    command("punsubscribe", -1, PubSub(|s, cx, c, args| s.unsubscribe(cx, c, args, Kind::Pattern))),
    command("echo", 2, Run::Server(Server::echo)),
    command("quit", -1, Control(Server::quit)),
    command("select", 2, Data(keys::select)),
    command("dbsize", 1, Data(keys::dbsize)),
    command("flushall", -1, Data(keys::flush)),
    command("flushdb", -1, Data(keys::flush)),
    command("info", -1, Run::Server(Server::info)),
    // A web page can make a browser send commands in the body of a request. These come first.
    command("post", -1, Control(Server::turn_away)),
    command("host:", -1, Control(Server::turn_away)),
];

static SUBCOMMANDS: &[Command] = &[
    command("client|id", 2, Run::Server(Server::client_id)),
    command("client|getname", 2, Run::Server(Server::client_getname)),
    command("client|setname", 3, Run::Server(Server::client_setname)),
    command("client|list", -2, Run::Server(Server::client_list)),
    command("client|kill", -3, Run::Server(Server::client_kill)),
    command("config|get", -3, Run::Server(Server::config_get)),
    command("command|count", 2, Data(admin::command_count)),
    command("command|docs", -2, Data(admin::no_descriptions)),
    command("function|flush", -2, Data(admin::function_flush)),
];

/// `COMMAND` is the one command with subcommands that also stands alone.
static BARE_COMMAND: Command = command("command", 1, Data(admin::no_descriptions));

/// Finds the command that `args` name, and checks their number.
#[inline]
pub fn find(args: &Args) -> Result<&'static Command, Error> {
    let plain = COMMANDS.iter().find(|command| is(args[0], command.name));
    let command = plain.map_or_else(|| find_subcommand(args), Ok)?;
    let (count, arity) = (args.len() as isize, command.arity);
    if count == arity || (arity < 0 && count >= -arity) {
        return Ok(command);
    }
    Err(Error::arity(command.name))
}

#[inline]
pub fn may_block(args: &Args) -> bool {
    is(args[0], "blpop")
}

#[cold]
fn find_subcommand(args: &Args) -> Result<&'static Command, Error> {
    let mut family = None;
    for command in SUBCOMMANDS {
        if let Some((name, sub)) = command.name.split_once('|')
            && is(args[0], name)
        {
            if args.get(1).is_some_and(|word| is(word, sub)) {
                return Ok(command);
            }
            family = Some(name);
        }
    }
    match (family, args.get(1)) {
        (Some("command"), None) => Ok(&BARE_COMMAND),
        (Some(name), None) => Err(Error::arity(name)),
        (Some(name), Some(sub)) => {
            let advice = format!("'. Try {} HELP.", name.to_uppercase());
            Err(Error::of(&[b"ERR unknown subcommand '", excerpt(sub, 128), advice.as_bytes()]))
        }
        (None, _) => Err(unknown(args)),
    }
}

fn unknown(args: &Args) -> Error {
    let mut listed = Vec::new();
    for arg in &args[1..] {
        let Some(room @ 1..) = 128_usize.checked_sub(listed.len()) else { break };
        listed.extend([b"'", excerpt(arg, room), b"' "].concat());
    }
    let name = excerpt(args[0], 128);
    Error::of(&[b"ERR unknown command '", name, b"', with args beginning with: ", &listed])
}

impl Command {
    #[inline]
    pub fn allowed_to(&self, client: &Client) -> bool {
        client.subscriptions.count() == 0 || matches!(self.run, PubSub(_)) || self.name == "quit"
    }

    pub fn not_for_subscribers(&self) -> Error {
        Error::new(format!(
            "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are \
             allowed in this context",
            self.name
        ))
    }
}

/// As much of a client's word as Redis quotes in an error.
fn excerpt(word: &[u8], limit: usize) -> &[u8] {
    &word[..word.iter().take(limit).take_while(|byte| **byte != 0).count()]
}

/// Whether `word` is `keyword`, which is given in lower case, in any case.
#[inline]
fn is(word: &[u8], keyword: &str) -> bool {
    word.len() == keyword.len()
        && word.iter().zip(keyword.bytes()).all(|(byte, lower)| byte.to_ascii_lowercase() == lower)
}

fn integer(word: &[u8]) -> Result<i64, Error> {
    parser::integer(word).ok_or_else(|| Error::new("value is not an integer or out of range"))
}
