package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/debug/inventory"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/store/keystore"
)

func keysCommand() *cli.Command {
	return &cli.Command{
		Name:      "keys",
		Usage:     "list durable sets or a set's keys, print a key's record, or remove a set",
		ArgsUsage: "[SET [KEY]]",
		Description: `Without a name, lists the sets that have stored state. With a set, lists its keys that have some.
With a key too, prints its record as JSON. No host needs to be running.` + findingTheServer,
		HideHelpCommand: true,
		Flags:           withConnectionFlags(jsonFlag(), &cli.BoolFlag{Name: "remove", Usage: "remove all that is stored for the set, for good"}),
		Action:          keys,
	}
}

func keys(ctx context.Context, cmd *cli.Command) error {
	args := cmd.Args()
	if args.Len() > 2 {
		return usageError(cmd, "give a set and a key at most")
	}
	if cmd.Bool("remove") && args.Len() != 1 {
		return usageError(cmd, "-remove takes the name of a set, and no key")
	}
	c, err := connectFor(ctx, cmd, "")
	if err != nil {
		return err
	}
	defer c.close()
	cfg := inventory.SetConfig(c.bus)
	if !args.Present() {
		return listSets(ctx, cfg, cmd.Bool("json"))
	}
	store := keystore.New(cfg, args.First())
	defer store.Close()
	switch err := store.Exists(ctx); {
	case errors.Is(err, keystore.ErrNoSet):
		return fmt.Errorf("namespace %q has no durable set %q: \"troupe keys\" lists those that it has", cfg.Namespace, args.First())
	case err != nil:
		return err
	case cmd.Bool("remove"):
		return removeSet(ctx, c, store, args.First())
	case args.Len() == 2:
		return printRecord(ctx, store, args.Get(1))
	}
	return listKeys(ctx, store, cmd.Bool("json"))
}

func listSets(ctx context.Context, cfg keystore.Config, asJSON bool) error {
	sets, err := keystore.Sets(ctx, cfg)
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(append([]keystore.Set{}, sets...))
	case len(sets) == 0:
		_, err = fmt.Printf("namespace %q has no durable set\n", cfg.Namespace)
		return err
	}
	out := &tables{w: tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	out.begin("SET\tSTREAM\tMESSAGES\tBYTES\tREPLICAS")
	for _, s := range sets {
		out.row(s.Name, s.Stream, s.Messages, s.Bytes, s.Replicas)
	}
	return out.w.Flush()
}

// listKeys prints one key a line as it goes, since there may be millions.
func listKeys(ctx context.Context, store *keystore.Store, asJSON bool) error {
	out := bufio.NewWriter(os.Stdout)
	for e, err := range store.Keys(ctx) {
		if err != nil {
			return errors.Join(err, out.Flush())
		}
		if !e.Stateful {
			continue
		}
		line := printable.Text(e.Key)
		if asJSON {
			data, _ := json.Marshal(map[string]any{"key": e.Key, "bytes": e.Size}) // cannot fail
			line = string(printable.JSON(data))
		}
		if _, err := fmt.Fprintln(out, line); err != nil {
			return err
		}
	}
	return out.Flush()
}

func removeSet(ctx context.Context, c *connection, store *keystore.Store, name string) error {
	view, err := c.Look(ctx, false)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(view.Pools, func(p snapshot.Pool) bool { return p.Name == name }) {
		return fmt.Errorf("the set %q is running: stop its hosts first", name)
	}
	if err := store.Delete(ctx); err != nil {
		return err
	}
	_, err = fmt.Printf("removed the set %q\n", name)
	return err
}

// A shownRecord is a record for a person, without what only the protocol needs.
type shownRecord struct {
	Key       string          `json:"key"`
	Format    int             `json:"format"`
	Revision  uint64          `json:"revision"`
	State     json.RawMessage `json:"state"`
	Posts     []shownMessage  `json:"posts"`
	Reminders []shownMessage  `json:"reminders"`
	Marks     []string        `json:"marks"`
	Calls     []shownCall     `json:"calls"`
}

type shownMessage struct {
	Set     string          `json:"set,omitempty"`
	Key     string          `json:"key,omitempty"`
	Name    string          `json:"name,omitempty"`
	At      time.Time       `json:"at"`
	Method  string          `json:"method"`
	Message json.RawMessage `json:"message"`
}

type shownCall struct {
	ID    string          `json:"id"`
	At    time.Time       `json:"at"`
	Done  bool            `json:"done"`
	Reply json.RawMessage `json:"reply,omitempty"`
	Error string          `json:"error,omitempty"`
}

func printRecord(ctx context.Context, store *keystore.Store, key string) error {
	found := store.Get(ctx, key)
	if found.Err != nil {
		return found.Err
	}
	if found.Revision == 0 {
		return fmt.Errorf("the key %.300q has no record", key)
	}
	r, err := record.Decode(found.Data)
	if err != nil {
		return err
	}
	shown := shownRecord{key, r.Format, found.Revision, show(r.State), []shownMessage{}, []shownMessage{}, []string{}, []shownCall{}}
	for _, o := range r.Outboxes {
		for _, p := range o.Posts {
			shown.Posts = append(shown.Posts, shownMessage{Set: o.To.Set, Key: o.To.Key, At: showTime(p.Number), Method: p.Method, Message: show(p.Message)})
		}
	}
	for _, m := range r.Reminders {
		shown.Reminders = append(shown.Reminders, shownMessage{Name: m.Name, At: showTime(m.At), Method: m.Method, Message: show(m.Message)})
	}
	for _, m := range r.Marks {
		shown.Marks = append(shown.Marks, m.From.String())
	}
	for _, c := range r.Calls {
		call := shownCall{ID: c.ID, At: showTime(c.At), Done: c.Done, Reply: show(c.Reply)}
		if c.Error != nil {
			call.Error = c.Error.Text
		}
		shown.Calls = append(shown.Calls, call)
	}
	return printJSON(shown)
}

// showTime stops at the last time that JSON can hold.
func showTime(t record.Time) time.Time {
	return min(max(t, 0), record.TimeOf(time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC))).Time()
}

// show gives a value that is damaged as its bytes.
func show(value []byte) json.RawMessage {
	if value == nil {
		return nil
	}
	shown, err := codec.ShowStored(value)
	if err != nil {
		shown, _ = json.Marshal(value) // cannot fail
	}
	return shown
}
