package natsserver

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

func TestOnlyAHandshakeThatFailsIsARefusedRoute(t *testing.T) {
	t.Parallel()
	for sent, refused := range map[string]bool{"": false, "INFO {}\r\n": true} {
		// The server calls only a listener that never answers, so all that it logs is of the test's call.
		silent, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		log, logged := testkit.FirstWarning()
		s := start(t, Config{ClusterListen: "127.0.0.1:0", Routes: []string{silent.Addr().String()}, TLS: new(tls.Config), Logger: log})
		t.Cleanup(func() { _ = silent.Close() })

		conn, err := net.DialTCP("tcp", nil, s.nats.ClusterAddr())
		if err != nil {
			t.Fatal(err)
		}
		_, err = io.WriteString(conn, sent)
		err = errors.Join(err, conn.CloseWrite())
		_, _ = io.Copy(io.Discard, conn) // the server logs, and then closes or resets
		if err := errors.Join(err, conn.Close()); err != nil {
			t.Fatal(err)
		}
		line := ""
		if len(logged) > 0 {
			line = <-logged
		}
		if strings.Contains(line, "was refused") != refused {
			t.Errorf("after %q it logged %q", sent, line)
		}
	}
}
