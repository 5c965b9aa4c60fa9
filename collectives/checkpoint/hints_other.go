//go:build !linux

package checkpoint

import (
	"io"
	"os"
)

func newWriteback(file *os.File) io.Writer { return file }

func allocate(size int) []byte { return make([]byte, size) }
