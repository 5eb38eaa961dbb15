//! What the proxy itself says to the server: logins, pings, resets and a session's settings.

use std::collections::VecDeque;
use std::sync::Arc;

use twinloop::pool::{Backend, Exchange, Pool, Protocol, Step};
use twinloop::{BoxError, ConnId, Cx, Input, Loop};

use crate::handshake::{self, Account, Flags, Hello, METHOD, Salt};
use crate::packet::{self, EOF, ERR, OK, Packet, command, printable};

/// The flags that no command can change after a login.
const FIXED: [Flags; 3] =
    [Flags::FOUND_ROWS, Flags::LOCAL_FILES, Flags::MULTI_RESULTS.union(Flags::PS_MULTI_RESULTS)];

/// A loop's pools, one for each choice of the [`FIXED`] flags. They share the back end's maximum.
pub struct Pools(Vec<Pool<Upstream>>);

impl Pools {
    pub fn start(lp: &mut Loop, backend: &Backend, account: &Arc<Account>) -> Self {
        let start = |index: usize| {
            let chosen = (0..FIXED.len()).filter(|bit| index >> bit & 1 == 1);
            let flags = chosen.map(|bit| FIXED[bit]).collect();
            backend.pool(lp, Upstream { account: account.clone(), flags })
        };
        Self((0..1 << FIXED.len()).map(start).collect())
    }

    pub fn matching(&self, flags: Flags) -> &Pool<Upstream> {
        let bits = (0..FIXED.len()).map(|bit| usize::from(flags.intersects(FIXED[bit])) << bit);
        &self.0[bits.sum::<usize>()]
    }
}

pub struct Upstream {
    account: Arc<Account>,
    flags: Flags,
}

impl Protocol for Upstream {
    /// The salt of the server's greeting, once that has come.
    type State = Option<Salt>;

    fn start(
        &mut self,
        cx: &mut Cx,
        conn: ConnId,
        _: &mut Self::State,
        exchange: Exchange,
    ) -> Step {
        match exchange {
            Exchange::Handshake => {}
            Exchange::Heartbeat => packet::send(cx, conn, 0, &[command::PING]),
            // This rolls back and unlocks at once. The next client's `Setup` undoes the rest.
            Exchange::Reset => packet::send(cx, conn, 0, &[command::RESET_CONNECTION]),
        }
        Step::Wait
    }

    fn on_data(
        &mut self,
        cx: &mut Cx,
        conn: ConnId,
        salt: &mut Self::State,
        input: &mut Input,
    ) -> Result<Step, BoxError> {
        let Some(packet) = packet::take(input)? else { return Ok(Step::Wait) };
        match (packet.payload, &mut *salt) {
            ([ERR, _, _, b'#', _, _, _, _, _, text @ ..] | [ERR, _, _, text @ ..], _) => {
                return Err(printable(text).into());
            }
            (greeting, None) => {
                let parsed = handshake::parse_greeting(greeting).ok_or("it is no MySQL server")?;
                let hello = self.account.hello(self.flags, salt.insert(parsed));
                packet::send(cx, conn, packet.next, &hello);
            }
            ([OK, ..], _) => return Ok(Step::Done),
            (_, Some(salt)) => prove_again(cx, conn, &self.account, salt, &packet)?,
        }
        Ok(Step::Wait)
    }

    fn goodbye(&mut self, cx: &mut Cx, conn: ConnId) {
        packet::send(cx, conn, 0, &[command::QUIT]);
    }
}

/// Answers a server that asks for the password with a new salt.
fn prove_again(
    cx: &mut Cx,
    conn: ConnId,
    account: &Account,
    salt: &mut Salt,
    request: &Packet,
) -> Result<(), BoxError> {
    let Some((METHOD, Some(new))) = handshake::parse_method_switch(request.payload) else {
        return Err("the account on the server must use mysql_native_password".into());
    };
    *salt = new;
    packet::send(cx, conn, request.next, &account.proof(salt));
    Ok(())
}

/// The commands that make a pooled connection what a client asked for. Each has one packet in reply.
pub struct Setup(VecDeque<Vec<u8>>);

impl Setup {
    pub fn begin(cx: &mut Cx, conn: ConnId, account: &Account, salt: &Salt, hello: &Hello) -> Self {
        let one_statement = !hello.flags.contains(Flags::MULTI_STATEMENTS);
        packet::send(cx, conn, 0, &[command::SET_OPTION, one_statement.into(), 0]);

        let query = |sql: &str| [&[command::QUERY], sql.as_bytes()].concat();
        // MariaDB keeps the role through a change of user. To other servers this is a comment.
        let drop_role = query("/*M! SET ROLE NONE */");
        let mut rest = VecDeque::from([drop_role, account.change_user(hello.collation, salt)]);
        for (flag, sql) in [
            (Flags::IGNORE_SPACE, "SET sql_mode = CONCAT(@@sql_mode, ',IGNORE_SPACE')"),
            (Flags::INTERACTIVE, "SET wait_timeout = @@interactive_timeout"),
        ] {
            if hello.flags.contains(flag) {
                rest.push_back(query(sql));
            }
        }
        if !hello.database.is_empty() {
            rest.push_back([&[command::INIT_DB], &*hello.database].concat());
        }
        Self(rest)
    }

    /// Goes on, and at the end gives the OK or the error with which to answer the client's login.
    pub fn advance<'a>(
        &mut self,
        cx: &mut Cx,
        conn: ConnId,
        account: &Account,
        salt: &mut Salt,
        input: &mut Input<'a>,
    ) -> Result<Option<&'a [u8]>, BoxError> {
        let Some(packet) = packet::take(input)? else { return Ok(None) };
        match packet.payload {
            [ERR, ..] => return Ok(Some(packet.payload)),
            [OK, ..] | [EOF, _, _, _, _] => match self.0.pop_front() {
                Some(command) => packet::send(cx, conn, 0, &command),
                None => return Ok(Some(packet.payload)),
            },
            _ => prove_again(cx, conn, account, salt, &packet)?,
        }
        Ok(None)
    }
}
