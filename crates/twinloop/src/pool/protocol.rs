use crate::{BoxError, ConnId, Cx, Input};

/// What the pool says to a back end, outside any lease. `()` says nothing.
///
/// An error, a panic in [`on_data`](Self::on_data) or the exchange timeout resets the connection.
///
/// ```
/// use twinloop::pool::{Exchange, Protocol, Step};
/// use twinloop::{BoxError, ConnId, Cx, Input};
///
/// struct Redis;
///
/// impl Protocol for Redis {
///     type State = ();
///
///     fn start(&mut self, cx: &mut Cx, conn: ConnId, _: &mut (), exchange: Exchange) -> Step {
///         cx.write(conn, if exchange == Exchange::Reset { "RESET\r\n" } else { "PING\r\n" });
///         Step::Wait
///     }
///
///     fn on_data(
///         &mut self,
///         _: &mut Cx,
///         _: ConnId,
///         _: &mut (),
///         input: &mut Input,
///     ) -> Result<Step, BoxError> {
///         match input.take_until(b'\n') {
///             None => Ok(Step::Wait),
///             Some([b'+', ..]) => Ok(Step::Done),
///             Some(other) => Err(format!("the server said {}", other.escape_ascii()).into()),
///         }
///     }
/// }
/// ```
#[allow(unused_variables)]
pub trait Protocol: 'static {
    /// What is known of each connection. Its borrower has it too, through the lease.
    type State: Default + 'static;

    /// Begins an exchange, usually by writing a request.
    fn start(
        &mut self,
        cx: &mut Cx,
        conn: ConnId,
        state: &mut Self::State,
        exchange: Exchange,
    ) -> Step;

    /// Bytes have arrived during an exchange. What you leave unconsumed comes back with the next
    /// bytes; leaving any when it is [done](Step::Done) is an error.
    fn on_data(
        &mut self,
        cx: &mut Cx,
        conn: ConnId,
        state: &mut Self::State,
        input: &mut Input,
    ) -> Result<Step, BoxError>;

    /// Whether a released connection needs the [reset](Exchange::Reset). One that does not can be lent
    /// again in the same turn. By default every connection does.
    fn needs_reset(state: &Self::State) -> bool {
        true
    }

    /// The pool is about to close a healthy connection. This is the place to write a farewell.
    fn goodbye(&mut self, cx: &mut Cx, conn: ConnId) {}
}

/// A conversation between the pool and a back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    /// The connection is new.
    Handshake,
    /// It has been idle for the heartbeat period.
    Heartbeat,
    /// It has been released, and the next borrower must find no trace of the last.
    Reset,
}

/// How far an [`Exchange`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The back end has more to say.
    Wait,
    /// The connection may be lent.
    Done,
}

impl Protocol for () {
    type State = ();

    fn start(&mut self, _: &mut Cx, _: ConnId, _: &mut (), _: Exchange) -> Step {
        Step::Done
    }

    fn needs_reset(_: &()) -> bool {
        false
    }

    fn on_data(
        &mut self,
        _: &mut Cx,
        _: ConnId,
        _: &mut (),
        _: &mut Input,
    ) -> Result<Step, BoxError> {
        Ok(Step::Done)
    }
}
