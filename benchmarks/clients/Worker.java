import java.sql.*;
import java.util.Scanner;

/** For each line "WORK URL", does the work and prints its checksum. */
public class Worker {
    public static void main(String[] arguments) throws SQLException {
        for (var lines = new Scanner(System.in); lines.hasNext(); ) {
            String work = lines.next();
            try (Connection connection = DriverManager.getConnection("jdbc:" + lines.next())) {
                System.out.println(work.equals("fetch") ? fetch(connection) : one(connection));
            }
        }
    }

    static long one(Connection connection) throws SQLException {
        ResultSet rows = connection.createStatement().executeQuery("SELECT 1");
        rows.next();
        return rows.getLong(1);
    }

    static long fetch(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        var statement = connection.prepareStatement("SELECT * FROM events");
        statement.setFetchSize(10_000);
        long sum = 0;
        for (ResultSet rows = statement.executeQuery(); rows.next(); ) {
            sum += rows.getLong(1);
            for (int column = 2; column <= 5; column++) rows.getObject(column);
        }
        return sum;
    }
}
