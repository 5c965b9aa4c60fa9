package natsbus_test

import (
	"context"
	"fmt"
	"log"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/natsbus"
)

// printer is a Handler that passes on a line for all it hears.
type printer chan string

func (p printer) Receive(m natsbus.Message) {
	p <- fmt.Sprintf("%s for %s from %v", m.Data, m.Mailbox, m.Link.Peer())
}

func (p printer) Lost(_ *natsbus.Link, err error) { p <- err.Error() }

func Example() {
	ctx := context.Background()
	s := must(natsserver.NewServer(&natsserver.Options{DontListen: true, NoSigs: true}))
	s.Start()
	defer s.Shutdown()
	nc := must(nats.Connect("", nats.InProcessServer(s)))
	defer nc.Close()

	alpha := must(natsbus.Open(ctx, nc, natsbus.Config{Node: "alpha"}))
	beta := must(natsbus.Open(ctx, nc, natsbus.Config{Node: "beta"}))
	lines := make(printer, 10)
	must(beta.Listen("greetings", lines))

	if err := alpha.Link(beta.Self()).Send(ctx, "greetings.en", []byte("hello")); err != nil {
		log.Print(err)
	}
	if err := alpha.Close(ctx); err != nil {
		log.Print(err)
	}
	fmt.Println(<-lines)
	fmt.Println(<-lines)
	// Output:
	// hello for greetings.en from alpha
	// node lost: alpha: it shut down
}
