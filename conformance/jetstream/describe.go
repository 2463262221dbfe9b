package jetstream

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/conform/conform/conformance"
)

func quoted(step conformance.Step) string { return `"` + conformance.FormatStep(step) + `"` }

func describeReply(request Request, reply Reply) string {
	if reply.Error != 0 {
		if rest := (Reply{Seq: reply.Seq, Duplicate: reply.Duplicate, Purged: reply.Purged, Message: reply.Message}); rest != (Reply{}) {
			return fmt.Sprintf("error %d, and also %s", reply.Error, describeReply(request, rest))
		}
		return fmt.Sprintf("error %d", reply.Error)
	}
	switch request.Step.(type) {
	case Publish:
		if reply.Duplicate {
			return fmt.Sprintf("a duplicate of sequence %d", reply.Seq)
		}
		return "stored as sequence " + strconv.FormatUint(reply.Seq, 10)
	case Purge:
		return fmt.Sprintf("%d purged", reply.Purged)
	case Get:
		return describeMessage(reply.Message)
	}
	return "success"
}

func seqsOf(messages []Message) []uint64 {
	seqs := make([]uint64, len(messages))
	for i, message := range messages {
		seqs[i] = message.Seq
	}
	return seqs
}

// describeSeqs folds long runs: [1 2 5-90].
func describeSeqs(seqs []uint64) string {
	const shortestFolded = 4
	var parts []string
	for len(seqs) > 0 {
		run := 1
		for run < len(seqs) && seqs[run] == seqs[run-1]+1 {
			run++
		}
		if run < shortestFolded {
			parts, seqs = append(parts, strconv.FormatUint(seqs[0], 10)), seqs[1:]
		} else {
			parts, seqs = append(parts, fmt.Sprintf("%d-%d", seqs[0], seqs[run-1])), seqs[run:]
		}
	}
	return "[" + strings.Join(parts, " ") + "]"
}

func nameSeqs(messages []Message) string {
	if len(messages) == 1 {
		return fmt.Sprintf("sequence %d (subject %s)", messages[0].Seq, messages[0].Subject)
	}
	return "sequences " + describeSeqs(seqsOf(messages))
}

func describeMessage(message Message) string {
	if message.Header != "" {
		return fmt.Sprintf("sequence %d (subject %s, headers %q, body %q)", message.Seq, message.Subject, message.Header, message.Body)
	}
	return fmt.Sprintf("sequence %d (subject %s, body %q)", message.Seq, message.Subject, message.Body)
}
