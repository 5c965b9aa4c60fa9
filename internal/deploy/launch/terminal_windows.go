package launch

import (
	"context"
	"os"
)

// Notify sends to c the signals that [Job.Signals] takes beside the ones that end any command. Windows has none.
func Notify(chan<- os.Signal) {}

func (r *run) passOn(os.Signal) bool { return false }

func signalName(sig os.Signal) string {
	if sig == os.Interrupt {
		return "INT"
	}
	return "TERM"
}

func awaitInput(ctx context.Context, _ *os.File) bool { return ctx.Err() == nil }
