//go:build linux

package faults

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// This file is the programs' side of a process: they report events on standard output, and are told
// words on standard input.

const (
	programVariable = "FAULTS_PROGRAM"
	nameVariable    = "FAULTS_NAME"
)

// An event is something that a program reports. All hosts share a clock.
type event struct {
	Kind    string
	Time    time.Time
	Count   int      `json:",omitempty"`
	Names   []string `json:",omitempty"`
	Text    string   `json:",omitempty"`
	Evicted bool     `json:",omitempty"`
	CutOff  bool     `json:",omitempty"`
}

func report(e event) {
	e.Time = time.Now()
	if err := json.NewEncoder(os.Stdout).Encode(e); err != nil {
		os.Exit(2) // the suite has gone
	}
}

func program[Args any](main func(Args) error) func([]byte) error {
	return func(encoded []byte) error {
		var args Args
		if err := json.Unmarshal(encoded, &args); err != nil {
			return err
		}
		return main(args)
	}
}

func runProgram(name string) {
	go func() {
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			close(told(in.Text()))
		}
	}()
	if err := programs[name]([]byte(os.Args[1])); err != nil {
		lost, ok := errors.AsType[*natsbus.LostError](err)
		report(event{Kind: "error", Text: err.Error(), Evicted: errors.Is(err, natsbus.ErrEvicted), CutOff: ok && lost.Reason == natsbus.CutOff})
		os.Exit(1)
	}
	os.Exit(0)
}

var words sync.Map

// told returns a channel that is closed once the suite has said a word, which it does at most once.
func told(word string) chan struct{} {
	c, _ := words.LoadOrStore(word, make(chan struct{}))
	return c.(chan struct{})
}

func wasTold(word string) bool {
	select {
	case <-told(word):
		return true
	default:
		return false
	}
}

// withNode runs f on a node that is set up from the environment, and named as the suite has it.
func withNode(f func(context.Context, *embedded.Node) error) error {
	cfg, err := embedded.FromEnv()
	if err != nil {
		return err
	}
	cfg.Bus.Node = os.Getenv(nameVariable)
	cfg.Options = append(cfg.Options, inOrder)
	ctx := context.Background()
	node, err := embedded.Start(ctx, cfg)
	if err != nil {
		return err
	}
	err = f(ctx, node)
	ctx, cancel := context.WithTimeout(ctx, patience/2)
	defer cancel()
	if closing := node.Close(ctx); err == nil && closing != nil {
		return fmt.Errorf("closing: %w", closing)
	}
	return err
}

// A shape is how a job is laid out, and a node's place in it.
type shape struct {
	Job               string
	Nodes, Each, Node int // Each is the ranks of a node
}

func (s shape) run(body func(context.Context, *topology.Comm) error, opts ...topology.Option) error {
	return withNode(func(ctx context.Context, node *embedded.Node) error {
		return topology.Run(ctx, node.System(), s.Nodes*s.Each, body, append(opts, topology.Across(s.Job, s.Nodes), topology.AsNode(s.Node))...)
	})
}
