package nats

import (
	"fmt"
	"io"
	"os"

	"github.com/nats-io/nats-server/v2/server"
)

// childVariable holds the configuration file of a process that is to be the
// linked nats-server.
const childVariable = "CONFORM_NATS_SERVER_CONFIG"

// Doing this before main lets it work in any binary that imports the package,
// someone else's test binary included.
func init() {
	config := os.Getenv(childVariable)
	if config == "" {
		return
	}
	if err := serveAsChild(config); err != nil {
		fmt.Fprintln(os.Stderr, "nats-server:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serveAsChild(config string) error {
	// The parent holds the other end of standard input for as long as it lives.
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	options, err := server.ProcessConfigFile(config)
	if err != nil {
		return err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	return nil
}
