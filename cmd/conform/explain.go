package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/passive"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/reference"
)

func newExplainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "explain RULE|CASE|SWITCH|NUMBER",
		Short: "Say what a rule requires, or which releases have a bug, its fix and its workarounds",
		Example: `  conform explain dcp/no-rollback-loop
  conform explain MB-62940
  conform explain PR 6685
  conform explain jetstream/purge/by-subject
  conform explain dcp-missed-stream-end`,
		ValidArgsFunction: func(command *cobra.Command, args []string, typed string) (ids []cobra.Completion, directive cobra.ShellCompDirective) {
			for _, catalogue := range []string{"rules", "scenarios", "bugs"} {
				more, _ := completer(catalogue)(command, args, typed)
				ids = append(ids, more...)
			}
			return ids, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(command *cobra.Command, args []string) error {
			name := strings.Join(args, " ")
			if len(args) != 1 && !typedNumber.MatchString(name) {
				return errors.New("name one rule, case, switch or upstream number; conform list shows the first three")
			}
			l, err := loadLore()
			if err != nil {
				return err
			}
			return l.explain(newTerminal(command.OutOrStdout()), name)
		},
	}
}

// typedNumber takes MB-62940, 62940, PR 6685, nats-server#4196 and the address of a ticket.
var typedNumber = regexp.MustCompile(`(?i)^(?:.*\b(?:mb|pr|pull|issues?)[-/ #]*|[\w/-]*#)?(\d{3,6})/?$`)

func (l *lore) explain(out terminal, name string) error {
	var names []string
	for _, protocol := range allProtocols() {
		for _, rule := range protocol.Rules() {
			if names = append(names, rule.ID); strings.EqualFold(rule.ID, name) {
				l.explainRule(out, rule)
				return nil
			}
		}
	}
	for _, scenario := range l.scenarios {
		if names = append(names, scenario.Name); strings.EqualFold(scenario.Name, strings.TrimSuffix(strings.TrimPrefix(name, "fixtures/"), ".scn")) {
			out.line(out.bold(scenario.Name))
			out.paragraph("", strings.Join(scenario.Story, " "))
			out.line("  " + text.Command("conform", "run", "--run", scenario.Name))
			l.show(out, func(b *realBug) bool { return b.shownBy(scenario.Name) }, "No real release is on record as failing it.")
			return nil
		}
	}
	for _, bug := range reference.Bugs() {
		if names = append(names, bug.ID); strings.EqualFold(bug.ID, name) {
			out.line(out.bold(bug.ID))
			out.paragraph("", bug.Summary+" It breaks "+bug.Rule+".")
			out.line("  " + switchCommand(bug))
			l.show(out, func(b *realBug) bool { return slices.Contains(b.switches, bug) }, "It is made up, to prove that the rule can fail.")
			return nil
		}
	}
	number := typedNumber.FindStringSubmatch(name)
	if number == nil {
		return text.Unknown("rule, case or switch", name, names)
	}
	cites := func(b *realBug) bool { return slices.Contains(b.numbers, number[1]) }
	if slices.ContainsFunc(l.bugs, cites) {
		out.line(out.bold(name))
		l.show(out, cites, "")
		return nil
	}
	if l.showMentions(out, number[1]) {
		return nil
	}
	return fmt.Errorf("the kit knows no bug with the number %s", number[1])
}

func switchCommand(bug reference.Bug) string {
	protocol, _, _ := strings.Cut(bug.Rule, "/")
	return text.Command("conform", "run", "--target", "reference", "--bug", bug.ID, "--run", protocol+"/**")
}

func (l *lore) explainRule(out terminal, rule *conformance.Rule) {
	out.line(out.bold(rule.ID))
	out.paragraph("", rule.Requirement)
	for _, more := range []struct{ lead, words string }{{"", rule.Detail}, {"If check, watch or serve reports it: ", passive.Remedy(rule.ID)}} {
		if more.words != "" {
			out.line("")
			out.paragraph("", more.lead+more.words)
		}
	}
	l.show(out, func(b *realBug) bool { return slices.Contains(b.rules, rule.ID) }, "")
	for _, bug := range reference.Bugs() {
		if bug.Rule == rule.ID && bug.Upstream == "" {
			out.line("")
			out.paragraph("", "It fails with this made-up switch: "+bug.Summary)
			out.line("  " + switchCommand(bug))
		}
	}
}

// show says none if no bug matches.
func (l *lore) show(out terminal, matches func(*realBug) bool, none string) {
	shown := false
	for _, b := range l.bugs {
		if !matches(b) {
			continue
		}
		shown = true
		out.line("")
		out.paragraph("", b.title())
		cases, pages := l.casesOf(b), l.pagesOf(b)
		affected, fix, workarounds := b.affected(), []string(nil), l.workaroundCases(cases)
		var files []string
		for _, p := range pages {
			fix, workarounds, files = append(fix, p.fix(b, cases)...), append(p.section("Workarounds"), workarounds...), append(files, "results/"+p.file)
		}
		out.field("upstream", b.upstream...)
		out.field("affected", orElse(affected, "No release has been measured.")...)
		out.field("fix", orElse(fix, b.fix())...)
		out.field("workaround", orElse(workarounds, "None is on record.")...)
		out.field("breaks", strings.Join(b.rules, " "))
		out.field("cases", strings.Join(b.cases, " "))
		out.field("write-up", files...)
		for _, bug := range b.switches {
			out.line("  " + out.faint(fmt.Sprintf("%-*s", fieldWidth, "to see it")) + switchCommand(bug))
		}
	}
	if !shown && none != "" {
		out.line("")
		out.line(none)
	}
}

// showMentions is for a number that only a write-up names.
func (l *lore) showMentions(out terminal, number string) (shown bool) {
	for _, p := range l.pages {
		for _, paragraph := range p.paragraphs() {
			if slices.Contains(numbersIn(paragraph), number) {
				shown = true
				out.line(out.bold(p.title()) + out.plain(" (results/"+p.file+")"))
				out.paragraph("  ", paragraph)
			}
		}
	}
	return shown
}

func orElse(values []string, fallback string) []string {
	if values == nil {
		return []string{fallback}
	}
	return values
}

const fieldWidth = 12

// field starts each value on a line of its own, and wraps it.
func (t terminal) field(label string, values ...string) {
	for _, value := range values {
		var wrapped strings.Builder
		terminal{to: &wrapped}.paragraph(strings.Repeat(" ", fieldWidth+2), value)
		for line := range strings.Lines(wrapped.String()) {
			if line = strings.TrimSpace(line); line != "" {
				t.line("  " + t.faint(fmt.Sprintf("%-*s", fieldWidth, label)) + line)
				label = ""
			}
		}
	}
}
