use std::io;

use crate::Token;

/// Values by a token that the caller chose.
#[derive(Debug)]
pub(crate) struct Table<T>(Vec<Option<T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Table<T> {
    /// The empty place for `id`. A value is never replaced: the kernel may be using it.
    pub fn vacancy(&mut self, id: Token) -> io::Result<&mut Option<T>> {
        let index = id.0 as usize;
        if index >= self.0.len() {
            self.0.resize_with(index + 1, || None);
        }
        match &mut self.0[index] {
            Some(_) => Err(io::Error::new(io::ErrorKind::AlreadyExists, "the token is in use")),
            vacant => Ok(vacant),
        }
    }

    pub fn get(&self, id: Token) -> Option<&T> {
        self.0.get(id.0 as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, id: Token) -> Option<&mut T> {
        self.0.get_mut(id.0 as usize)?.as_mut()
    }

    pub fn remove(&mut self, id: Token) -> Option<T> {
        self.0.get_mut(id.0 as usize)?.take()
    }
}
