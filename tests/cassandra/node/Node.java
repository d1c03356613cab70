import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.util.List;
import org.apache.cassandra.db.ColumnFamilyStore;
import org.apache.cassandra.db.Keyspace;
import org.apache.cassandra.io.sstable.Descriptor;
import org.apache.cassandra.io.sstable.ISSTableScanner;
import org.apache.cassandra.io.sstable.format.SSTableReader;
import org.apache.cassandra.schema.TableMetadata;
import org.apache.cassandra.schema.TableMetadataRef;
import org.apache.cassandra.service.CassandraDaemon;
import org.apache.cassandra.service.StorageService;
import org.apache.cassandra.tools.JsonTransformer;
import org.apache.cassandra.tools.Util;

/**
 * A Cassandra node that also does the work of nodetool and sstabledump, since starting a JVM for
 * each call would take most of a run. Each line of standard input is a request, answered by one
 * line of standard output. The node exits when its input ends, so it cannot outlive its parent.
 */
public class Node {
    public static void main(String[] arguments) throws Exception {
        PrintStream replies = new PrintStream(new FileOutputStream(FileDescriptor.out), true);
        System.setOut(System.err);
        new CassandraDaemon(true).activate();
        replies.println("ok");
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = requests.readLine()) != null; ) {
            try {
                serve(List.of(line.split("\t")));
                replies.println("ok");
            } catch (Exception | AssertionError error) {
                error.printStackTrace();
                replies.println(error.toString().replace('\n', ' '));
            }
        }
        Runtime.getRuntime().halt(0);
    }

    private static void serve(List<String> request) throws Exception {
        String keyspace = request.get(1);
        String table = request.get(2);
        StorageService.instance.forceKeyspaceFlush(keyspace, table);
        if (request.get(0).equals("flush")) {
            return;
        }
        ColumnFamilyStore store = Keyspace.open(keyspace).getColumnFamilyStore(table);
        store.forceMajorCompaction();
        if (request.get(0).equals("dump")) {
            try (OutputStream output = new FileOutputStream(request.get(3))) {
                dump(store, request.contains("-t"), request.contains("-l"), output);
            }
        }
    }

    /** Like sstabledump, takes the schema from the file's header and not from the node. */
    private static void dump(
            ColumnFamilyStore store, boolean rawTimes, boolean lines, OutputStream output)
            throws Exception {
        if (store.getLiveSSTables().size() > 1) {
            throw new IllegalStateException("the compaction left several files");
        }
        for (SSTableReader live : store.getLiveSSTables()) {
            Descriptor file = live.descriptor;
            TableMetadata schema = Util.metadataFromSSTable(file);
            SSTableReader reader =
                    SSTableReader.openNoValidation(
                            null, file, TableMetadataRef.forOfflineTools(schema));
            try (ISSTableScanner scanner = reader.getScanner()) {
                var partitions = Util.iterToStream(scanner);
                if (lines) {
                    JsonTransformer.toJsonLines(scanner, partitions, rawTimes, schema, output);
                } else {
                    JsonTransformer.toJson(scanner, partitions, rawTimes, schema, output);
                }
            } finally {
                reader.selfRef().release();
            }
        }
    }
}
