//! Values as the bytes that Cassandra serializes them to. Those are the stored ones, except that
//! its timestamps are milliseconds and its varints have no scale.

use barrow_engine::{ColumnType, Datum, ScalarType};

use super::Value;

const ZERO_SCALE: [u8; 4] = [0; 4];

fn tuple_of_one(item_type: &ColumnType) -> ColumnType {
    ColumnType::Tuple([item_type.clone()].into())
}

impl Value {
    /// The value already has this type.
    pub(crate) fn to_blob(&self, column_type: &ColumnType) -> Vec<u8> {
        let mut bytes = Vec::new();
        let Some(scalar_type) = column_type.scalar() else {
            column_type.begin_frozen(self.items().count(), &mut bytes);
            for (item, item_type) in
                self.items().zip((0..).map_while(|index| column_type.item_type(index)))
            {
                let item = (!item.is_null()).then(|| item.to_blob(item_type));
                ColumnType::Scalar(ScalarType::Blob)
                    .put_item(item.as_deref().map(Datum::Bytes), &mut bytes);
            }
            return bytes;
        };
        let value = if let Self::Timestamp(micros) = self {
            &Self::Int(micros.div_euclid(1000))
        } else {
            self
        };
        value.with_datum(column_type, |datum| column_type.put_item(Some(datum), &mut bytes));
        bytes.split_off(if scalar_type == ScalarType::Varint { 8 } else { 4 })
    }

    pub(crate) fn from_blob(bytes: &[u8], column_type: &ColumnType) -> Option<Self> {
        let blob = ColumnType::Scalar(ScalarType::Blob);
        let Some(scalar_type) = column_type.scalar() else {
            let of_blobs = match column_type.is_collection() {
                true => ColumnType::list_of(blob),
                false => ColumnType::Tuple(column_type.parts().map(|_| blob.clone()).collect()),
            };
            let items = of_blobs.items(bytes).enumerate().map(|(index, item)| match item.ok()?.1 {
                Some(item) => Self::from_blob(item.bytes(), column_type.item_type(index)?),
                None => Some(Self::Null),
            });
            let value = Self::from_items(items.collect::<Option<_>>()?, column_type);
            return value
                .coerce(column_type)
                .ok()
                .map(|value| value.into_owned())
                .filter(|_| !bytes.is_empty());
        };
        // Cassandra's `float` has 32 bits, and a column declared so here has 64.
        if scalar_type == ScalarType::Double && bytes.len() == size_of::<f32>() {
            return Self::parse(
                &Self::from_blob(bytes, &ScalarType::Real.into())?.to_string(),
                column_type,
            )
            .ok();
        }
        let mut item = Vec::new();
        let scale = if scalar_type == ScalarType::Varint { &ZERO_SCALE[..] } else { &[] };
        blob.put_item(Some(Datum::Bytes(&[scale, bytes].concat())), &mut item);
        let datum = tuple_of_one(column_type).items(&item).next()?.ok()?.1?;
        let value = match Self::from_datum(datum, column_type).ok()? {
            Self::Timestamp(millis) => Self::Timestamp(millis.checked_mul(1000)?),
            value => value,
        };
        // Going back shows a wrong length, and digits that were lost.
        value
            .coerce(column_type)
            .ok()
            .map(|value| value.into_owned())
            .filter(|value| value.to_blob(column_type) == bytes)
    }
}
