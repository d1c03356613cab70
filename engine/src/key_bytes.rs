use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const INLINE_BYTES: usize = 30;

/// The bytes of a key or bound. A scan clones and compares them all the time, and for a short one
/// this does each in a few instructions, where `SmallVec` goes byte by byte.
#[derive(Clone)]
pub struct Key(Repr);

#[derive(Clone)]
enum Repr {
    /// The bytes past `len` are zero.
    Inline {
        len: u8,
        bytes: [u8; INLINE_BYTES],
    },
    Heap(Vec<u8>),
}

impl Key {
    pub const fn new() -> Self {
        Self(Repr::Inline { len: 0, bytes: [0; INLINE_BYTES] })
    }

    #[inline]
    pub fn from_slice(bytes: &[u8]) -> Self {
        let mut key = Self::new();
        key.extend_from_slice(bytes);
        key
    }

    #[inline]
    pub fn push(&mut self, byte: u8) {
        self.extend_from_slice(&[byte]);
    }

    #[inline]
    pub fn extend_from_slice(&mut self, more: &[u8]) {
        match &mut self.0 {
            Repr::Inline { len, bytes } if usize::from(*len) + more.len() <= INLINE_BYTES => {
                bytes[usize::from(*len)..][..more.len()].copy_from_slice(more);
                *len += more.len() as u8;
            }
            _ => self.extend_on_heap(more),
        }
    }

    #[inline(never)]
    fn extend_on_heap(&mut self, more: &[u8]) {
        match &mut self.0 {
            Repr::Heap(bytes) => bytes.extend_from_slice(more),
            Repr::Inline { .. } => {
                // Bounds add a byte or two to a key.
                let mut bytes = Vec::with_capacity(self.len() + more.len() + 2);
                bytes.extend_from_slice(self);
                bytes.extend_from_slice(more);
                self.0 = Repr::Heap(bytes);
            }
        }
    }

    /// Numbers that sort as the key does, if it is short.
    #[inline]
    fn as_numbers(&self) -> Option<(u128, u128, u8)> {
        let Repr::Inline { len, bytes } = &self.0 else { return None };
        Some((
            u128::from_be_bytes(*bytes.first_chunk()?),
            u128::from_be_bytes(*bytes.last_chunk()?),
            *len,
        ))
    }
}

impl Default for Key {
    fn default() -> Self {
        Self::new()
    }
}

impl From<&[u8]> for Key {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        Self::from_slice(bytes)
    }
}

impl Deref for Key {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Repr::Heap(bytes) => bytes,
        }
    }
}

impl DerefMut for Key {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Repr::Inline { len, bytes } => &mut bytes[..usize::from(*len)],
            Repr::Heap(bytes) => bytes,
        }
    }
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.as_numbers(), other.as_numbers()) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => (**self).cmp(other),
        }
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl std::fmt::Debug for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:02x?}", &**self)
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(Self::from_slice)
    }
}
