//! Which of a portal's values travel in binary.

use smallvec::SmallVec;

use crate::error::{Error, Result, code};

/// Text or binary, for each of some values. No code means all text, and one applies to all.
#[derive(Clone, Default)]
pub struct Formats(SmallVec<[i16; 4]>);

impl Formats {
    pub fn new(codes: Vec<i16>, values: usize) -> Result<Self> {
        match codes.iter().all(|code| matches!(code, 0 | 1))
            && (codes.len() <= 1 || codes.len() == values)
        {
            true => Ok(Self(codes.into())),
            false => Err(Error::new(
                code::PROTOCOL_VIOLATION,
                format!("the format codes do not fit {values} values"),
            )),
        }
    }

    pub(super) fn all(are_binary: bool) -> Self {
        Self([are_binary.into()].as_slice().into())
    }

    #[inline]
    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()) == Some(&1)
    }
}
