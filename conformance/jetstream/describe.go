package jetstream

import (
	"fmt"
	"strconv"
	"strings"
)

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
	return fmt.Sprintf("sequence %d (subject %s, body %q)", message.Seq, message.Subject, message.Body)
}
