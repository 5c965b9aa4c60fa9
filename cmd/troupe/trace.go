package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/debug/timeline"
	"github.com/troupe/troupe/internal/encoding/fault"
)

func traceCommand() *cli.Command {
	return &cli.Command{
		Name:      "trace",
		Usage:     "record each rank's calls and waits as a timeline",
		ArgsUsage: "[JOB]",
		Description: `Writes the Trace Event format, which https://ui.perfetto.dev opens. An interrupt ends
the recording early, and keeps it.` + findingTheServer + " JOB chooses among several of those.",
		HideHelpCommand: true,
		Flags: withConnectionFlags(
			&cli.DurationFlag{Name: "for", Usage: "record for `DURATION`", Value: 5 * time.Second},
			&cli.StringFlag{Name: "out", Usage: "write to `FILE`", Value: "trace.json", TakesFile: true},
		),
		Action: trace,
	}
}

func trace(ctx context.Context, cmd *cli.Command) error {
	if cmd.Duration("for") <= 0 {
		return usageError(cmd, "-for must be more than 0, such as 5s")
	}
	name := cmd.String("out")
	if err := checkOutput(cmd, "out", name); err != nil {
		return err
	}
	c, err := connect(ctx, cmd)
	if err != nil {
		return err
	}
	defer c.close()

	ctx, restore := signal.NotifyContext(ctx, stopSignals()...)
	ctx, cancel := context.WithTimeout(ctx, cmd.Duration("for"))
	defer cancel()
	t, nodes, err := c.Trace(ctx)
	if restore(); err != nil {
		return err
	}
	if nodes == 0 {
		return c.nobody()
	}
	return saveTrace(t, nodes, name)
}

// checkOutput sees to it that a file which cannot be written does not cost a recording. It leaves an
// earlier file alone, in case the recording fails.
func checkOutput(cmd *cli.Command, flag, name string) error {
	info, err := os.Stat(name)
	isNew, mode := err != nil, os.O_WRONLY
	switch {
	case name == "" || !isNew && info.IsDir():
		return usageError(cmd, "-%s is %q: name a file", flag, name)
	case isNew:
		mode |= os.O_CREATE | os.O_EXCL
	case !info.Mode().IsRegular(): // a pipe's reader would take the trial for the real thing
		return nil
	}
	file, err := os.OpenFile(name, mode, 0o666)
	if err == nil {
		if err = file.Close(); isNew {
			err = errors.Join(err, os.Remove(name))
		}
	}
	if err != nil {
		return usageError(cmd, "-%s: %v", flag, err)
	}
	return nil
}

func saveTrace(t *timeline.Trace, nodes int, name string) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	if err := errors.Join(t.WriteJSON(file), file.Close()); err != nil {
		return err
	}
	for _, note := range t.Notes {
		fmt.Fprintln(os.Stderr, "troupe:", note)
	}
	events, ranks := t.Size()
	fmt.Fprintf(os.Stderr, "wrote %s of %s on %s to %s\n", fault.Count(events, "event"), fault.Count(ranks, "rank"), fault.Count(nodes, "node"), name)
	return nil
}
