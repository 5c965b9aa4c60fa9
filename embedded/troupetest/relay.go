package troupetest

import (
	"bufio"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
)

// A relay takes a cable's place under testing/synctest, where a socket would stop the clock. While it
// is cut it drops messages, and keeps the connection alive: a client that reconnects takes a timer from
// a pool that the whole process shares, which is fatal in a bubble.
type relay struct {
	server nats.InProcessConnProvider
	cuts   atomic.Int64
}

func (r *relay) InProcessConn() (net.Conn, error) {
	server, err := r.server.InProcessConn()
	if err != nil {
		return nil, err
	}
	client, own := net.Pipe()
	go r.carry(own, server)
	go r.carry(server, own)
	return client, nil
}

// carry passes on the operations of the NATS protocol, until either side closes.
func (r *relay) carry(from, to net.Conn) {
	defer from.Close()
	defer to.Close()
	for in := bufio.NewReader(from); ; {
		op, isMessage, err := readOperation(in)
		if err == nil && (!isMessage || !r.isCut()) {
			_, err = to.Write(op)
		}
		if err != nil {
			return
		}
	}
}

// readOperation reads a line and, if that starts a message, the payload, whose size ends the line.
func readOperation(in *bufio.Reader) (op []byte, isMessage bool, err error) {
	if op, err = in.ReadBytes('\n'); err != nil {
		return nil, false, err
	}
	line := strings.TrimSpace(string(op))
	if verb, _, _ := strings.Cut(line, " "); verb != "PUB" && verb != "HPUB" && verb != "MSG" && verb != "HMSG" {
		return op, false, nil
	}
	size, err := strconv.Atoi(line[strings.LastIndexByte(line, ' ')+1:])
	if err != nil {
		return nil, true, err
	}
	head := len(op)
	op = append(op, make([]byte, size+len("\r\n"))...)
	_, err = io.ReadFull(in, op[head:])
	return op, true, err
}

func (r *relay) cut() (heal func()) {
	r.cuts.Add(1)
	return sync.OnceFunc(func() { r.cuts.Add(-1) })
}

func (r *relay) isCut() bool { return r.cuts.Load() > 0 }
