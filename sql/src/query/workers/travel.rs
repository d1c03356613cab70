//! Whether stages arrive on a worker as they left. DataFusion's encoding refuses some plans, and
//! leaves details out of others, so each is first sent on a trip within the coordinator.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::physical_plan::displayable;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion_distributed::{DistributedCodec, NetworkBoundaryExt};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_proto_converter as decode,
    physical_plan_to_bytes_with_proto_converter as encode,
};
use datafusion_proto::physical_plan::{
    ComposedPhysicalExtensionCodec, DeduplicatingProtoConverter,
};

use super::codec::Codec;
use super::functions::{self, Definition};
use crate::query::step::Plan;

/// Returns the functions that workers need for the stages of `plan`, if those can be sent.
pub(super) fn rehearse(
    plan: &Plan,
    own: &Arc<Codec>,
    state: &SessionState,
) -> Result<Option<Vec<Definition>>> {
    // Only the first codec is shown the functions.
    let codec = ComposedPhysicalExtensionCodec::new(vec![own.clone(), Arc::new(DistributedCodec)]);
    let (converter, mut stages) = (DeduplicatingProtoConverter::default(), Vec::new());
    plan.apply(|plan| {
        if !plan.is_network_boundary() {
            return Ok(TreeNodeRecursion::Continue);
        }
        for stage in plan.children() {
            stages.push((stage.clone(), encode(stage.clone(), &codec, &converter)?));
        }
        Ok(TreeNodeRecursion::Jump)
    })?;

    let called = std::mem::take(&mut *own.called.lock());
    let (definitions, mut state) = (called.definitions()?, state.clone());
    functions::register(&definitions, &mut state)?;
    if !called.are_known_to(&state) {
        return Ok(None);
    }
    let task = state.task_ctx();
    for (stage, bytes) in stages {
        if describe(&decode(&bytes, &task, &codec, &converter)?)? != describe(&stage)? {
            return Ok(None);
        }
    }
    Ok(Some(definitions))
}

/// A window function can lose its `IGNORE NULLS`, its `FILTER` and that it runs backwards, and
/// only its `Debug` form shows those.
fn describe(stage: &Plan) -> Result<(String, Vec<[usize; 3]>)> {
    let mut details = Vec::new();
    stage.apply(|plan| {
        let windows = (plan.downcast_ref().map(WindowAggExec::window_expr))
            .or_else(|| plan.downcast_ref().map(BoundedWindowAggExec::window_expr));
        details.extend(windows.map(|windows| {
            let text = format!("{windows:?}");
            ["ignore_nulls: true", "filter: Some", "is_reversed: true"]
                .map(|detail| text.matches(detail).count())
        }));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok((displayable(&**stage).indent(true).to_string(), details))
}
