package launch

import (
	"context"
	"os"
)

// Signals are those that [Job.Signals] takes beside the ones that end any command. Windows has none.
func Signals() []os.Signal { return nil }

func (r *run) passOn(os.Signal) bool { return false }

func signalName(sig os.Signal) string {
	if sig == os.Interrupt {
		return "INT"
	}
	return "TERM"
}

func awaitInput(ctx context.Context, _ *os.File) bool { return ctx.Err() == nil }
