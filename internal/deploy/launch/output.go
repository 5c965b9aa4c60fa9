package launch

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

const (
	// maxLine bounds what is held for one stream. A longer line is broken there.
	maxLine = 64 << 20

	// Once the nodes have ended, all that they wrote is in their pipes. Only a daemon that left the
	// group can keep one open, and it is not waited for past this much silence or this many bytes,
	// which is more than a pipe holds.
	lingerTime  = 2 * time.Second
	lingerBytes = 2 << 20
)

// output merges the nodes' streams.
type output struct {
	relays   sync.WaitGroup
	finished context.Context
	end      func()

	// mu covers standard output and standard error alike, since they are often one file.
	mu  sync.Mutex
	err error // of the first write that failed
}

func newOutput() *output {
	o := &output{}
	o.finished, o.end = context.WithCancel(context.Background())
	return o
}

// relay copies the pipe to w in whole lines, each behind tag. A last line gets the newline it lacks.
func (o *output) relay(w io.Writer, p *pipe, tag string) {
	o.relays.Go(func() {
		defer p.file.Close()
		lines := bufio.NewScanner(p)
		lines.Buffer(make([]byte, 64<<10), maxLine)
		lines.Split(wholeLines())
		var batch []byte
		for lines.Scan() {
			batch = batch[:0]
			for line := range bytes.Lines(lines.Bytes()) {
				batch = append(append(batch, tag...), line...)
			}
			if batch[len(batch)-1] != '\n' {
				batch = append(batch, '\n')
			}
			o.write(w, batch)
		}
	})
}

// wholeLines takes all the complete lines there are, so that a busy node costs one write a read.
func wholeLines() bufio.SplitFunc {
	searched := 0 // so that a long line is not searched again after every read
	return func(data []byte, atEOF bool) (int, []byte, error) {
		n := len(data)
		if i := bytes.LastIndexByte(data[searched:], '\n'); i >= 0 {
			n = searched + i + 1
		} else if n == 0 || !atEOF && n < maxLine {
			searched = n
			return 0, nil, nil
		}
		searched = 0
		return n, data[:n], nil
	}
}

// say writes a line of the launcher's own, without waiting for the reader.
func (o *output) say(w io.Writer, line string) {
	o.relays.Go(func() { o.write(w, []byte(line+"\n")) })
}

func (o *output) write(w io.Writer, lines []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, err := w.Write(lines); err != nil && o.err == nil {
		o.err = fmt.Errorf("pass on the job's output: %w", err)
	}
}

// finish is called once the nodes have ended. Its channel tells when the rest is written.
func (o *output) finish() <-chan error {
	o.end()
	done := make(chan error, 1)
	go func() {
		o.relays.Wait()
		done <- o.err
	}()
	return done
}

// A pipe is the launcher's end of one stream.
type pipe struct {
	file     *os.File
	finished context.Context
	late     int // bytes read since finished
}

func (o *output) pipe() (*pipe, *os.File, error) {
	r, w, err := os.Pipe()
	return &pipe{file: r, finished: o.finished}, w, err
}

func (p *pipe) Read(b []byte) (int, error) {
	if p.late > lingerBytes {
		return 0, io.EOF
	}
	returned := make(chan struct{})
	defer close(returned)
	defer context.AfterFunc(p.finished, func() {
		select {
		case <-returned:
		case <-time.After(lingerTime):
			_ = p.file.Close() // pipes have no deadlines on Windows
		}
	})()
	n, err := p.file.Read(b)
	if p.finished.Err() != nil {
		p.late += n
	}
	return n, err
}

// readLine reads one line, and nothing after it.
func (p *pipe) readLine() (string, error) {
	var line []byte
	for b := make([]byte, 1); ; line = append(line, b[0]) {
		if _, err := io.ReadFull(p, b); err != nil || b[0] == '\n' {
			return string(line), err
		}
	}
}
