package main

import (
	"context"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/debug/inventory"
)

// listPatience is how long a listing watches for signs of use. It covers a few renewals of any lease.
const listPatience = 3 * time.Second

func storeCommand() *cli.Command {
	return &cli.Command{
		Name:      "store",
		Usage:     "list what a namespace stores in JetStream, or remove what nobody uses",
		ArgsUsage: "[NAME]",
		Description: `Lists each pool's record and each other key, and whether a living node uses it. With -clean it
waits until silent hosts' leases have run out, and removes what is unused.` + findingTheServer,
		HideHelpCommand: true,
		Flags:           withConnectionFlags(jsonFlag(), &cli.BoolFlag{Name: "clean", Usage: "remove what no living node uses"}),
		Action:          store,
	}
}

func store(ctx context.Context, cmd *cli.Command) error {
	c, err := connect(ctx, cmd)
	if err != nil {
		return err
	}
	defer c.close()
	view, err := c.Look(ctx, false)
	if err != nil {
		return err
	}
	q := inventory.Query{Bus: c.bus, Name: cmd.Args().First(), JobsRunning: len(view.Jobs) > 0, Patience: listPatience}
	for _, pool := range view.Pools {
		if !pool.Lone {
			q.Hosted = append(q.Hosted, pool.Name)
		}
	}
	if cmd.Bool("clean") {
		q.Patience = 0
	}
	waiting := time.AfterFunc(listPatience+time.Second, func() {
		fmt.Fprintln(os.Stderr, "troupe: waiting for JetStream, or for silent hosts' leases to run out")
	})
	items, err := inventory.Take(ctx, q)
	if waiting.Stop(); err == nil && cmd.Bool("clean") {
		err = inventory.Clean(ctx, items)
	}
	switch {
	case err != nil:
		return err
	case len(items) == 0 && q.Name != "":
		return fmt.Errorf("namespace %q stores nothing named %q", c.Namespace(), q.Name)
	case cmd.Bool("json"):
		return printJSON(items)
	case len(items) == 0:
		_, err = fmt.Printf("namespace %q stores nothing\n", c.Namespace())
		return err
	}
	out := &tables{w: tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	out.begin("KIND\tNAME\tMESSAGES\tBYTES\tSTATE\tDETAIL")
	for _, item := range items {
		out.row(item.Kind, item.Name, item.Messages, item.Bytes, item.State, item.Detail)
	}
	return out.w.Flush()
}
