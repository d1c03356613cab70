package suite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
)

const insert = "INSERT INTO items VALUES ($1, $2)"

var ctx = context.Background()

func must[T any](value T, err error) T {
	succeed(err)
	return value
}

func succeed(err error) {
	if err != nil {
		panic(err)
	}
}

func check(t *testing.T, expected, found any) {
	t.Helper()
	if !reflect.DeepEqual(expected, found) {
		t.Errorf("expected %#v, found %#v", expected, found)
	}
}

func sqlState(err error) string {
	var failure *pgconn.PgError
	if errors.As(err, &failure) {
		return failure.Code
	}
	return fmt.Sprint(err)
}

// connect also empties items.
func connect(t *testing.T) *pgx.Conn {
	conn := must(pgx.Connect(ctx, ""))
	t.Cleanup(func() { conn.Close(ctx) })
	must(conn.Exec(ctx, "TRUNCATE items"))
	return conn
}

func keys(conn *pgx.Conn) []int {
	rows := must(conn.Query(ctx, "SELECT k FROM items ORDER BY k"))
	return must(pgx.CollectRows(rows, pgx.RowTo[int]))
}

func TestPoolInEveryQueryMode(t *testing.T) {
	conn := connect(t)
	for k, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		pool := must(pgxpool.New(ctx, "default_query_exec_mode="+mode))
		succeed(pool.Ping(ctx))
		check(t, "INSERT 0 1", must(pool.Exec(ctx, insert, k, "it's")).String())
		var v string
		succeed(pool.QueryRow(ctx, "SELECT v FROM items WHERE k = ANY($1) LIMIT $2", []int{k}, 1).Scan(&v))
		check(t, "it's", v)
		pool.Close()
	}
	check(t, []int{0, 1, 2, 3, 4}, keys(conn))
}

func TestDatabaseSQL(t *testing.T) {
	conn, db := connect(t), must(sql.Open("pgx", ""))
	defer db.Close()
	succeed(db.Ping())
	tx := must(db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted}))
	must(must(tx.Prepare(insert)).Exec(1, nil))
	succeed(tx.Commit())
	check(t, []int{1}, keys(conn))
}

func TestEveryType(t *testing.T) {
	conn := connect(t)
	row := []any{
		2, true, int8(-7), int16(-7), int32(-7), int64(-7), "-7", float32(1.5), 0.1, -12345.678,
		"19.90", "it's é😀", "abc", []byte{0, 255}, time.UnixMilli(1706711400123),
		time.Date(2024, 1, 31, 0, 0, 0, 0, time.UTC), time.Date(2000, 1, 1, 14, 30, 0, 0, time.UTC),
		"123e4567-e89b-42d3-a456-426614174000", "50554d6e-29bb-11e5-b345-feff819cdc9f",
		netip.MustParseAddr("192.0.2.1"), 73*time.Hour + 123*time.Second, []int{3, 1, 3},
		[]string{"a", "b c"}, map[string]int{"a": 1}, []any{1.0, "a"}, [][]int{{1}, {2, 3}},
		map[string]any{"street": "Elm", "number": 4.0},
	}
	slots, found := make([]string, len(row)), make([]any, len(row))
	for i, value := range row {
		slots[i], found[i] = fmt.Sprint("$", i+1), reflect.New(reflect.TypeOf(value)).Interface()
	}
	must(conn.Exec(ctx, "INSERT INTO every_type VALUES ("+strings.Join(slots, ", ")+")", row...))
	for _, k := range []int{1, 2} {
		succeed(conn.QueryRow(ctx, "SELECT * FROM every_type WHERE k = $1", k).Scan(found...))
		for i := 1; i < len(row); i++ {
			check(t, row[i], reflect.ValueOf(found[i]).Elem().Interface())
		}
	}
}

func TestTransactionsAndSavepoints(t *testing.T) {
	conn, other := connect(t), connect(t)
	tx := must(conn.Begin(ctx))
	must(tx.Exec(ctx, insert, 1, "a"))
	nested := must(tx.Begin(ctx))
	must(nested.Exec(ctx, insert, 2, "b"))
	succeed(nested.Rollback(ctx))
	check(t, []int{}, keys(other))
	succeed(tx.Commit(ctx))

	tx = must(conn.Begin(ctx))
	must(tx.Exec(ctx, insert, 3, "c"))
	_, err := tx.Exec(ctx, "SELECT 1 / 0")
	check(t, "22012", sqlState(err))
	check(t, pgx.ErrTxCommitRollback, tx.Commit(ctx))
	check(t, []int{1}, keys(other))
}

func TestBatchIsAtomic(t *testing.T) {
	conn := connect(t)
	send := func(keys ...any) error {
		batch := &pgx.Batch{}
		for _, k := range keys {
			batch.Queue(insert, k, "a")
		}
		return conn.SendBatch(ctx, batch).Close()
	}
	succeed(send(1, 2))
	check(t, "23502", sqlState(send(3, nil, 5)))
	check(t, []int{1, 2}, keys(conn))
}

// The driver cuts its binary stream every 64 KiB, wherever in a row that falls.
func TestCopyFrom(t *testing.T) {
	conn := connect(t)
	copyRows := func(last error) (int64, error) {
		return conn.CopyFrom(ctx, pgx.Identifier{"items"}, []string{"k", "v"},
			pgx.CopyFromSlice(10_000, func(k int) ([]any, error) {
				if k == 9_999 && last != nil {
					return nil, last
				}
				return []any{k, "some text"}, nil
			}))
	}
	_, err := copyRows(errors.New("the source broke"))
	check(t, "57014", sqlState(err))
	check(t, []int{}, keys(conn))
	check(t, int64(10_000), must(copyRows(nil)))
	check(t, 10_000, len(keys(conn)))
}

func TestCancel(t *testing.T) {
	conn := connect(t)
	time.AfterFunc(time.Second, func() { conn.PgConn().CancelRequest(ctx) })
	_, err := conn.Exec(ctx, os.Getenv("ENDLESS_QUERY"))
	check(t, "57014", sqlState(err))
	succeed(conn.Ping(ctx))
}

func TestTombstoneWarning(t *testing.T) {
	expected := os.Getenv("JOBS_WARNING")
	if expected == "" {
		t.Skip("PostgreSQL has no tombstones")
	}
	var notices []string
	config := must(pgx.ParseConfig(""))
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		notices = append(notices, notice.Severity, notice.Message)
	}
	conn := must(pgx.ConnectConfig(ctx, config))
	defer conn.Close(ctx)
	must(conn.Exec(ctx, "SELECT id FROM jobs WHERE queue = $1", "mail"))
	check(t, []string{"WARNING", expected}, notices)
}
