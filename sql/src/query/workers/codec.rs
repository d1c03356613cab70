//! Barrow's own plan nodes, as bytes.

use std::fmt;
use std::sync::Arc;

use barrow_engine::{Filter, KeyRange, Output, Projection, Snapshot, TableId};
use datafusion::common::{Result, internal_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalExprNode;
use parking_lot::Mutex;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::functions::Called;
use super::protocol;
use crate::meter::Meter;
use crate::query::pruning::Predicates;
use crate::query::pushdown::Predicate;
use crate::query::scan::{ScanExec, ScanSpec, output_schema};
use crate::query::step::Plan;
use crate::query::yielding;

/// Gives the scans that it decodes these snapshots and this meter.
pub(super) struct Codec {
    snapshots: Vec<Snapshot>,
    pub meter: Arc<Meter>,
    /// What it has been shown while it encoded.
    pub called: Mutex<Called>,
}

#[derive(Serialize, Deserialize)]
enum Node {
    Scan(Box<EncodedScan>),
    Yielding,
}

/// Expressions are in DataFusion's own encoding.
#[derive(Serialize, Deserialize)]
struct EncodedScan {
    table: TableId,
    outputs: Vec<Output>,
    ranges: Vec<KeyRange>,
    filter_inputs: Vec<Output>,
    conjuncts: Vec<(Vec<u8>, bool)>,
    pruning: Vec<(Vec<u8>, Vec<Output>)>,
    reversed: bool,
    limit: Option<usize>,
    first_number: usize,
    splits_max: usize,
    partitions: usize,
}

impl Codec {
    pub fn new(snapshots: Vec<Snapshot>, meter: Arc<Meter>) -> Self {
        Self { snapshots, meter, called: Mutex::default() }
    }

    pub fn snapshot(&self, table: TableId) -> Result<&Snapshot> {
        let snapshot = self.snapshots.iter().find(|snapshot| snapshot.table.id == table);
        snapshot.ok_or_else(|| internal_datafusion_err!("there is no table {table:?}"))
    }

    fn encode_scan(
        &self,
        scan: &ScanExec,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<EncodedScan> {
        let ScanSpec { snapshot, predicate, pruning, .. } = &scan.spec;
        let encode =
            |expr| converter.physical_expr_to_proto(expr, self).map(|it| it.encode_to_vec());
        let conjuncts = predicate.iter().flat_map(|predicate| &predicate.conjuncts);
        Ok(EncodedScan {
            table: snapshot.table.id,
            outputs: scan.spec.outputs.clone(),
            ranges: scan.spec.ranges.clone(),
            filter_inputs: predicate.iter().flat_map(Filter::inputs).copied().collect(),
            conjuncts: (conjuncts.map(|(expr, is_guarded)| Ok((encode(expr)?, *is_guarded))))
                .collect::<Result<_>>()?,
            pruning: (pruning.0.iter().map(|(expr, outputs)| Ok((encode(expr)?, outputs.clone()))))
                .collect::<Result<_>>()?,
            reversed: scan.spec.reversed,
            limit: scan.spec.limit,
            first_number: scan.spec.first_number,
            splits_max: scan.spec.splits_max,
            partitions: scan.partitions(),
        })
    }

    fn decode_scan(
        &self,
        scan: EncodedScan,
        task: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<ScanExec> {
        let (snapshot, context) =
            (self.snapshot(scan.table)?.clone(), PhysicalPlanDecodeContext::new(task, self));
        let table = &*snapshot.table.schema;
        let decode = |bytes: &[u8], columns: &[Output]| {
            let expr =
                PhysicalExprNode::decode(bytes).map_err(|it| internal_datafusion_err!("{it}"));
            converter.proto_to_physical_expr(&expr?, &output_schema(columns, table), &context)
        };
        let conjuncts: Vec<_> = (scan.conjuncts.iter())
            .map(|(expr, is_guarded)| Ok((decode(expr, &scan.filter_inputs)?, *is_guarded)))
            .collect::<Result<_>>()?;
        let pruning = (scan.pruning.into_iter())
            .map(|(expr, outputs)| Ok((decode(&expr, &outputs)?, outputs)))
            .collect::<Result<_>>()?;
        let predicate = (!conjuncts.is_empty()).then(|| Predicate {
            schema: output_schema(&scan.filter_inputs, table),
            inputs: scan.filter_inputs,
            conjuncts,
        });
        let filter = predicate.clone().map(|predicate| Box::new(predicate) as _);
        let spec = ScanSpec {
            projection: Projection::new(table, scan.outputs.clone(), filter),
            snapshot,
            predicate,
            pruning: Predicates(pruning),
            outputs: scan.outputs,
            ranges: scan.ranges,
            reversed: scan.reversed,
            limit: scan.limit,
            meter: self.meter.clone(),
            first_number: scan.first_number,
            splits_max: scan.splits_max,
        };
        Ok(ScanExec::with_partitions(spec, scan.partitions))
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        plan: Plan,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let node = match plan.downcast_ref() {
            Some(scan) => Node::Scan(self.encode_scan(scan, converter)?.into()),
            None if plan.name() == yielding::NAME => Node::Yielding,
            None => return not_impl_err!("{} cannot run on a worker", plan.name()),
        };
        bytes.extend(protocol::encode(&node));
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        task: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        Ok(match protocol::decode(bytes)? {
            Node::Scan(scan) => Arc::new(self.decode_scan(*scan, task, converter)?),
            Node::Yielding => yielding::above(inputs[0].clone()),
        })
    }

    fn try_encode_udf(&self, function: &ScalarUDF, _: &mut Vec<u8>) -> Result<()> {
        self.called.lock().scalars.push(function.clone());
        Ok(())
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, _: &mut Vec<u8>) -> Result<()> {
        self.called.lock().aggregates.push(function.clone());
        Ok(())
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Codec")
    }
}
