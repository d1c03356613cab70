//! Taking deletes back, erasing them, and keeping copies.

use arrow::datatypes::SchemaRef;

use crate::error::Result;
use crate::execution::Execution;
use crate::planner::Planner;
use crate::syntax::Lifecycle;
use crate::write::Written;

pub(crate) struct LifecyclePlan;

impl LifecyclePlan {
    pub fn bind(_: &Lifecycle, _: &mut Planner) -> Result<Self> {
        Ok(Self)
    }

    pub fn schema(&self) -> Option<SchemaRef> {
        None
    }

    /// The command tag without its count, and whether it has one.
    pub fn command(&self) -> (&'static str, bool) {
        ("UNDELETE", true)
    }

    /// Whether it is a write that a transaction can hold. If not, it runs outside any.
    pub fn joins_transactions(&self) -> bool {
        true
    }

    pub fn run(&self, _: &Execution) -> Result<Written> {
        Ok(Written::default())
    }
}
