package launch

import (
	"context"
	"io"
	"os"
)

// hasInput reports whether a node gets the launcher's input, and there may be some.
func (r *run) hasInput(node int) bool {
	if node != 0 || r.Stdin == nil {
		return false
	}
	info, err := r.Stdin.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return err != nil || nullErr != nil || !os.SameFile(info, null)
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// feed copies the launcher's input to a node until either ends, or ctx does.
func feed(ctx context.Context, node io.WriteCloser, stdin *os.File) {
	buffer := make([]byte, 32<<10)
	for awaitInput(ctx, stdin) {
		n, err := stdin.Read(buffer)
		if _, writeErr := node.Write(buffer[:n]); err != nil || writeErr != nil { // a node need not read all its input
			_ = node.Close()
			return
		}
	}
}
