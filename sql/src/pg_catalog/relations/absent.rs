//! Catalogs of what Barrow does not have. Tools join them all the same.

use super::Definition;

const fn empty(oid: u32, name: &'static str, columns: &'static str) -> Definition {
    Definition { oid, name, columns, rows: |_| Vec::new() }
}

pub(super) const RELATIONS: &[Definition] = &[
    empty(1261, "pg_auth_members", "roleid:oid member:oid grantor:oid admin_option:bool"),
    empty(
        12_081,
        "pg_available_extensions",
        "name:name default_version:text installed_version:text comment:text",
    ),
    empty(2964, "pg_db_role_setting", "setdatabase:oid setrole:oid setconfig:_text"),
    empty(
        826,
        "pg_default_acl",
        "oid:oid defaclrole:oid defaclnamespace:oid defaclobjtype:char defaclacl:_text",
    ),
    empty(
        2608,
        "pg_depend",
        "classid:oid objid:oid objsubid:int4 refclassid:oid refobjid:oid refobjsubid:int4
        deptype:char",
    ),
    empty(3501, "pg_enum", "oid:oid enumtypid:oid enumsortorder:float4 enumlabel:name"),
    empty(
        3466,
        "pg_event_trigger",
        "oid:oid evtname:name evtevent:name evtowner:oid evtfoid:oid evtenabled:char
        evttags:_text",
    ),
    empty(
        3079,
        "pg_extension",
        "oid:oid extname:name extowner:oid extnamespace:oid extrelocatable:bool extversion:text
        extconfig:_oid extcondition:_text",
    ),
    empty(
        1417,
        "pg_foreign_server",
        "oid:oid srvname:name srvowner:oid srvfdw:oid srvtype:text srvversion:text srvacl:_text
        srvoptions:_text",
    ),
    empty(3118, "pg_foreign_table", "ftrelid:oid ftserver:oid ftoptions:_text"),
    empty(2611, "pg_inherits", "inhrelid:oid inhparent:oid inhseqno:int4 inhdetachpending:bool"),
    empty(
        2616,
        "pg_opclass",
        "oid:oid opcmethod:oid opcname:name opcnamespace:oid opcowner:oid opcfamily:oid
        opcintype:oid opcdefault:bool opckeytype:oid",
    ),
    empty(6243, "pg_parameter_acl", "oid:oid parname:text paracl:_text"),
    empty(
        3350,
        "pg_partitioned_table",
        "partrelid:oid partstrat:char partnatts:int2 partdefid:oid partattrs:int2vector
        partclass:oidvector partcollation:oidvector partexprs:text",
    ),
    empty(
        3256,
        "pg_policy",
        "oid:oid polname:name polrelid:oid polcmd:char polpermissive:bool polroles:_oid
        polqual:text polwithcheck:text",
    ),
    empty(
        6104,
        "pg_publication",
        "oid:oid pubname:name pubowner:oid puballtables:bool pubinsert:bool pubupdate:bool
        pubdelete:bool pubtruncate:bool pubviaroot:bool",
    ),
    empty(6237, "pg_publication_namespace", "oid:oid pnpubid:oid pnnspid:oid"),
    empty(
        6106,
        "pg_publication_rel",
        "oid:oid prpubid:oid prrelid:oid prqual:text prattrs:int2vector",
    ),
    empty(
        3541,
        "pg_range",
        "rngtypid:oid rngsubtype:oid rngmultitypid:oid rngcollation:oid rngsubopc:oid
        rngcanonical:regproc rngsubdiff:regproc",
    ),
    empty(
        2618,
        "pg_rewrite",
        "oid:oid rulename:name ev_class:oid ev_type:char ev_enabled:char is_instead:bool
        ev_qual:text ev_action:text",
    ),
    empty(
        2224,
        "pg_sequence",
        "seqrelid:oid seqtypid:oid seqstart:int8 seqincrement:int8 seqmax:int8 seqmin:int8
        seqcache:int8 seqcycle:bool",
    ),
    empty(
        3381,
        "pg_statistic_ext",
        "oid:oid stxrelid:oid stxname:name stxnamespace:oid stxowner:oid stxstattarget:int4
        stxkeys:int2vector stxkind:_char stxexprs:text",
    ),
    empty(
        12_053,
        "pg_stats",
        "schemaname:name tablename:name attname:name inherited:bool null_frac:float4
        avg_width:int4 n_distinct:float4 most_common_vals:_text most_common_freqs:_float4
        histogram_bounds:_text correlation:float4 most_common_elems:_text
        most_common_elem_freqs:_float4 elem_count_histogram:_float4",
    ),
    empty(
        2620,
        "pg_trigger",
        "oid:oid tgrelid:oid tgparentid:oid tgname:name tgfoid:oid tgtype:int2 tgenabled:char
        tgisinternal:bool tgconstrrelid:oid tgconstrindid:oid tgconstraint:oid tgdeferrable:bool
        tginitdeferred:bool tgnargs:int2 tgattr:int2vector tgargs:bytea tgqual:text
        tgoldtable:name tgnewtable:name",
    ),
    empty(
        13_260,
        "check_constraints",
        "constraint_catalog:name constraint_schema:name constraint_name:name check_clause:varchar",
    ),
    empty(
        13_339,
        "referential_constraints",
        "constraint_catalog:name constraint_schema:name constraint_name:name
        unique_constraint_catalog:name unique_constraint_schema:name unique_constraint_name:name
        match_option:varchar update_rule:varchar delete_rule:varchar",
    ),
    empty(
        13_362,
        "routines",
        "specific_catalog:name specific_schema:name specific_name:name routine_catalog:name
        routine_schema:name routine_name:name routine_type:varchar data_type:varchar
        routine_definition:varchar",
    ),
    empty(
        13_386,
        "sequences",
        "sequence_catalog:name sequence_schema:name sequence_name:name data_type:varchar
        numeric_precision:int4 numeric_precision_radix:int4 numeric_scale:int4
        start_value:varchar minimum_value:varchar maximum_value:varchar increment:varchar
        cycle_option:varchar",
    ),
    empty(
        13_447,
        "triggers",
        "trigger_catalog:name trigger_schema:name trigger_name:name event_manipulation:varchar
        event_object_catalog:name event_object_schema:name event_object_table:name
        action_statement:varchar action_timing:varchar",
    ),
];
