// Lean is a program that has a NATS server elsewhere. It is only built, to see what it links.
package main

import (
	"context"
	"log"
	"os"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func main() {
	ctx := context.Background()
	nc, err := nats.Connect(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	sys, err := actor.Start(ctx, nc, natsbus.Config{})
	if err == nil {
		err = topology.Run(ctx, sys, 4, collectives.Barrier)
	}
	if err != nil {
		log.Fatal(err)
	}
}
