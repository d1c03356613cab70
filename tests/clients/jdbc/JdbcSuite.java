import java.io.StringReader;
import java.io.StringWriter;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;
import org.postgresql.PGConnection;
import org.postgresql.util.PGInterval;
import org.postgresql.util.PGobject;

/** Runs each method named test*, on a new connection and an empty `items`. */
public class JdbcSuite {
    static final String INSERT = "INSERT INTO items VALUES (?, ?)";
    static final String KEYS = "SELECT k FROM items ORDER BY k";
    /** After five runs of a statement the driver prepares it, and switches to binary. */
    static final int RUNS_UNTIL_BINARY = 7;

    /** The driver under test, and an onlooker. */
    static Connection connection, other;

    static void testBatches() throws SQLException {
        check(new int[] {1, 1, 1}, insert(connection, 1, 2, 3));
        check(2, other.createStatement().executeUpdate("DELETE FROM items WHERE k > 1"));
        check("23502", failure(() -> insert(connection, 4, null, 6)));
        try (Connection rewriting = connect("reWriteBatchedInserts=true")) {
            insert(rewriting, 7, 8, 9);
        }
        check(List.of(1, 7, 8, 9), column(other, KEYS));
    }

    static void testGeneratedKeys() throws SQLException {
        var insert = connection.prepareStatement(INSERT, new String[] {"k"});
        insert.setInt(1, 5);
        insert.setString(2, "a");
        check(1, insert.executeUpdate());
        check(List.of(5), column(insert.getGeneratedKeys(), "k"));
    }

    static void testTransactions() throws SQLException {
        check(Connection.TRANSACTION_READ_COMMITTED, connection.getTransactionIsolation());
        connection.setTransactionIsolation(Connection.TRANSACTION_READ_COMMITTED);
        connection.setAutoCommit(false);
        insert(connection, 1);
        Savepoint savepoint = connection.setSavepoint();
        insert(connection, 2);
        check("22012", failure(() -> column(connection, "SELECT 1 / 0")));
        check("25P02", failure(() -> column(connection, KEYS)));
        connection.rollback(savepoint);
        check(List.of(), column(other, KEYS));
        connection.commit();
        insert(connection, 3);
        connection.rollback();
        connection.setReadOnly(true);
        check("25006", failure(() -> insert(connection, 4)));
        check(List.of(1), column(other, KEYS));
    }

    static void testFetchSizeKeepsOneSnapshot() throws SQLException {
        connection.setAutoCommit(false);
        for (int count : new int[] {0, 2, 4, 5}) {
            List<Integer> keys = List.of(1, 2, 3, 4, 5).subList(0, count);
            insert(other, keys.toArray(Integer[]::new));
            Statement statement = connection.createStatement();
            statement.setFetchSize(2);
            ResultSet rows = statement.executeQuery(KEYS);
            other.createStatement().execute("DELETE FROM items WHERE k > 0");
            insert(connection, 9);
            check(keys, column(rows, "k"));
            connection.rollback();
        }
    }

    static void testEveryType() throws SQLException {
        Object[] values = {
            true, -7, -7, -7, -7L, new BigDecimal("-7"), 1.5f, 0.1, new BigDecimal("-12345.678"),
            new BigDecimal("19.90"), "it's é😀", "abc", new byte[] {0, -1},
            Timestamp.from(Instant.parse("2024-01-31T14:30:00.123Z")),
            java.sql.Date.valueOf("2024-01-31"), Time.valueOf("14:30:00"),
            UUID.fromString("123e4567-e89b-42d3-a456-426614174000"),
            UUID.fromString("50554d6e-29bb-11e5-b345-feff819cdc9f"), typed("inet", "192.0.2.1"),
            new PGInterval(0, 0, 3, 1, 2, 3), new Integer[] {3, 1, 3}, new String[] {"a", "b c"},
            typed("jsonb", "{\"a\": 1}"), typed("jsonb", "[1, \"a\"]"), typed("jsonb", "[[1], [2, 3]]"),
            typed("jsonb", "{\"number\": 4, \"street\": \"Elm\"}"),
        };
        var insert = connection.prepareStatement(
                "INSERT INTO every_type VALUES (?" + ", ?".repeat(values.length) + ")");
        var select = connection.prepareStatement("SELECT * FROM every_type WHERE k IN (1, ?)");
        for (int k = 2; k < 2 + RUNS_UNTIL_BINARY; k++) {
            insert.setInt(1, k);
            for (int i = 0; i < values.length; i++) insert.setObject(i + 2, values[i]);
            insert.executeUpdate();
            select.setInt(1, k);
            ResultSet rows = select.executeQuery();
            for (int row = 0; row < 2; row++) {
                check(true, rows.next());
                for (int i = 0; i < values.length; i++) {
                    Object found = rows.getObject(i + 2);
                    check(values[i], found instanceof Array array ? array.getArray() : found);
                }
            }
        }
    }

    static void testJavaTime() throws SQLException {
        var moment = OffsetDateTime.parse("2024-01-31T14:30:00.123Z");
        var select = connection.prepareStatement(
                "SELECT moment FROM every_type WHERE k = 1 AND moment = ? AND day = ? AND clock = ?");
        select.setObject(1, moment.withOffsetSameInstant(ZoneOffset.ofHours(5)));
        select.setObject(2, moment.toLocalDate());
        select.setObject(3, LocalTime.of(14, 30));
        ResultSet rows = select.executeQuery();
        check(true, rows.next());
        check(moment, rows.getObject(1, OffsetDateTime.class));
    }

    static void testDatabaseMetadata() throws SQLException {
        DatabaseMetaData meta = connection.getMetaData();
        check(15, meta.getDatabaseMajorVersion());
        check(true, connection.isValid(10));
        check("public", connection.getSchema());
        check(true, column(meta.getCatalogs(), "TABLE_CAT").contains(connection.getCatalog()));
        check(true, column(meta.getSchemas(), "TABLE_SCHEM").contains("public"));
        check(true, column(meta.getTypeInfo(), "TYPE_NAME").contains("timestamptz"));
        String[] tables = {"TABLE"};
        check(List.of("orders"), column(meta.getTables(null, "public", "o%", tables), "TABLE_NAME"));
        check(List.of("text", "int4", "numeric", "_text", "timestamptz"),
                column(meta.getColumns(null, "public", "orders", "%"), "TYPE_NAME"));
        check(List.of(2), column(meta.getColumns(null, null, "orders", "total"), "DECIMAL_DIGITS"));
        check(List.of("region", "id"), column(meta.getPrimaryKeys(null, null, "orders"), "COLUMN_NAME"));
        check(List.of("region", "id"),
                column(meta.getIndexInfo(null, "public", "orders", true, false), "COLUMN_NAME"));
        check(List.of(), column(meta.getImportedKeys(null, "public", "orders"), "FK_NAME"));
    }

    static void testStatementMetadata() throws SQLException {
        var select = connection.prepareStatement("SELECT id, total FROM orders WHERE region = ? LIMIT ?");
        check("text", select.getParameterMetaData().getParameterTypeName(1));
        check("int8", select.getParameterMetaData().getParameterTypeName(2));
        ResultSetMetaData meta = select.getMetaData();
        check(Types.INTEGER, meta.getColumnType(1));
        check("orders", meta.getTableName(1));
        check(ResultSetMetaData.columnNoNulls, meta.isNullable(1));
        check(List.of(10, 2), List.of(meta.getPrecision(2), meta.getScale(2)));
    }

    static void testCopy() throws Exception {
        var copier = connection.unwrap(PGConnection.class).getCopyAPI();
        check(2L, copier.copyIn("COPY items FROM STDIN (FORMAT csv)", new StringReader("1,a\n2,\n")));
        var out = new StringWriter();
        copier.copyOut("COPY items TO STDOUT", out);
        check("1\ta\n2\t\\N\n", out.toString());
    }

    static void testQueryTimeoutCancels() throws SQLException {
        Statement statement = connection.createStatement();
        statement.setQueryTimeout(1);
        check("57014", failure(() -> statement.executeQuery(System.getenv("ENDLESS_QUERY"))));
        check(List.of(), column(connection, KEYS));
    }

    static void testTombstoneWarning() throws SQLException {
        String expected = System.getenv("JOBS_WARNING");
        if (expected == null) return;
        Statement statement = connection.createStatement();
        check(List.of(1002), column(statement.executeQuery("SELECT id FROM jobs"), "id"));
        check("01000", statement.getWarnings().getSQLState());
        check(expected, statement.getWarnings().getMessage());

        connection.setAutoCommit(false);
        statement.setFetchSize(1);
        ResultSet rows = statement.executeQuery("SELECT id FROM jobs");
        check(List.of(1002), column(rows, "id"));
        check(expected, Objects.requireNonNullElse(rows.getWarnings(), statement.getWarnings()).getMessage());
    }

    public static void main(String[] arguments) throws Exception {
        int failures = 0;
        for (Method test : JdbcSuite.class.getDeclaredMethods()) {
            if (!test.getName().startsWith("test")) continue;
            try (Connection first = connect(""); Connection second = connect("")) {
                connection = first;
                other = second;
                other.createStatement().execute("TRUNCATE items");
                test.invoke(null);
            } catch (InvocationTargetException failed) {
                failures++;
                System.err.print(test.getName() + ": ");
                failed.getCause().printStackTrace();
            }
        }
        System.exit(failures);
    }

    static Connection connect(String options) throws SQLException {
        var env = System.getenv();
        return DriverManager.getConnection("jdbc:postgresql://%s:%s/%s?user=%s&%s".formatted(
                env.get("PGHOST"), env.get("PGPORT"), env.get("PGDATABASE"), env.get("PGUSER"), options));
    }

    static int[] insert(Connection on, Integer... keys) throws SQLException {
        var insert = on.prepareStatement(INSERT);
        for (Integer key : keys) {
            insert.setObject(1, key, Types.INTEGER);
            insert.setString(2, "a");
            insert.addBatch();
        }
        return insert.executeBatch();
    }

    static List<Object> column(Connection on, String query) throws SQLException {
        ResultSet rows = on.createStatement().executeQuery(query);
        return column(rows, rows.getMetaData().getColumnLabel(1));
    }

    static List<Object> column(ResultSet rows, String name) throws SQLException {
        var values = new ArrayList<>();
        while (rows.next()) values.add(rows.getObject(name));
        return values;
    }

    static PGobject typed(String type, String text) throws SQLException {
        var value = new PGobject();
        value.setType(type);
        value.setValue(text);
        return value;
    }

    interface Action {
        void run() throws SQLException;
    }

    /** The SQLSTATE with which it fails. */
    static String failure(Action action) {
        try {
            action.run();
            return "no failure";
        } catch (SQLException error) {
            return error.getSQLState();
        }
    }

    static void check(Object expected, Object found) {
        if (!Objects.deepEquals(expected, found)) {
            throw new AssertionError("expected, found: " + Arrays.deepToString(new Object[] {expected, found}));
        }
    }
}
