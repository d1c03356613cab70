// For each line "connect URL", connects and prints the result of SELECT 1.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
)

func main() {
	ctx := context.Background()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		conn, err := pgx.Connect(ctx, strings.Fields(lines.Text())[1])
		if err != nil {
			log.Fatal(err)
		}
		var one int
		if err := conn.QueryRow(ctx, "SELECT 1").Scan(&one); err != nil {
			log.Fatal(err)
		}
		conn.Close(ctx)
		fmt.Println(one)
	}
}
