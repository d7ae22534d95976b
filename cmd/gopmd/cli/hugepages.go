package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sys/cgroup"
	"github.com/gopmd/gopmd/internal/sys/pod"
)

func hugepagesCommand(h host.Host) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "hugepages",
		Short:   "Show and reserve hugepages",
		Example: "  gopmd hugepages\n  sudo gopmd hugepages reserve 2G\n  sudo gopmd hugepages reserve 4 --page-size 1G --node 0",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return showHugepages(cmd.OutOrStdout(), asJSON) },
	}
	var pageSize string
	var node int
	reserve := &cobra.Command{
		Use:   "reserve PAGES|SIZE",
		Short: "Set the number of hugepages until the next boot, as in 512 or 1G; 0 frees them",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := reserveHugepages(h, args[0], pageSize, node); err != nil {
				return err
			}
			return showHugepages(cmd.OutOrStdout(), asJSON)
		},
	}
	reserve.Flags().StringVar(&pageSize, "page-size", "2M", "`SIZE` of a page")
	intFlag(reserve.Flags(), &node, "node", 0, 1023, "reserve on NUMA node `N` alone")
	node = -1
	cmd.AddCommand(reserve)
	return plainCommand(cmd, &asJSON)
}

func showHugepages(w io.Writer, asJSON bool) error {
	stocks, err := hugepage.Survey()
	if err != nil {
		return err
	}
	if asJSON {
		return writeJSON(w, map[string][]hugepage.Stock{"hugepages": append([]hugepage.Stock{}, stocks...)})
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PAGE SIZE\tNODE\tTOTAL\tFREE\tPROMISED")
	for _, s := range stocks {
		size := fmt.Sprintf("%g MiB", float64(s.PageSize)/(1<<20))
		fmt.Fprintf(table, "%s\tall\t%d\t%d\t%d\n", size, s.Total, s.Free, s.Reserved)
		if len(s.Nodes) > 1 {
			for _, n := range s.Nodes {
				fmt.Fprintf(table, "%s\t%d\t%d\t%d\t-\n", size, n.Node, n.Total, n.Free)
			}
		}
	}
	for _, s := range stocks {
		if limit, found := cgroup.Tightest(cgroup.Under(os.DirFS("/")).Hugepages(s.PageSize)); found {
			fmt.Fprintf(table, "%g MiB\tcgroup\t%d\t%d\t-\n", float64(s.PageSize)/(1<<20), limit.Most/s.PageSize, limit.Free()/s.PageSize)
		}
	}
	return table.Flush()
}

var amountSyntax = regexp.MustCompile(`^(\d{1,9}) *(?:([kmg])(?:i?b)?)?$`)

// parseAmount reads a count, or a size such as 2M, 2MB or 2 MiB.
func parseAmount(text string) (n int64, isSize bool, err error) {
	fields := amountSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if fields == nil {
		return 0, false, eal.UsageError(fmt.Errorf("%.80q: give a whole number, or a size such as 512M or 2G", text))
	}
	n, err = strconv.ParseInt(fields[1], 10, 64)
	return n << map[string]int{"k": 10, "m": 20, "g": 30}[fields[2]], fields[2] != "", err
}

// reserveHugepages puts the old count back if the kernel cannot reach the new
// one, since by then it has taken all the memory that it could find.
func reserveHugepages(h host.Host, amount, pageSize string, node int) error {
	page, isSize, err := parseAmount(pageSize)
	if err != nil || !isSize || page == 0 {
		return eal.UsageError(fmt.Errorf("--page-size %.80q: give a size such as 2M or 1G", pageSize))
	}
	pages, isSize, err := parseAmount(amount)
	if err != nil {
		return err
	}
	if isSize {
		pages = (pages + page - 1) / page
	}
	dir := "/sys/kernel/mm"
	if node >= 0 {
		dir = fmt.Sprint("/sys/devices/system/node/node", node)
	}
	file := fmt.Sprintf("%s/hugepages/hugepages-%dkB/nr_hugepages", dir, page>>10)
	before, err := host.ReadText(h, file)
	if err != nil {
		return fmt.Errorf("%w; gopmd hugepages lists this machine's page sizes and nodes", err)
	}
	if err = h.WriteFile(file, fmt.Append(nil, pages)); err != nil && pod.Inside() {
		return fmt.Errorf("%w; %s", err, podHugepages)
	} else if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run as root", err)
	} else if err != nil {
		return err
	}
	after, err := host.ReadText(h, file)
	if err != nil {
		return err
	}
	// More than was asked for means pages in use, which go when they are freed.
	if got, _ := strconv.ParseInt(after, 10, 64); got >= pages {
		return nil
	}
	if err := h.WriteFile(file, []byte(before)); err != nil {
		return fmt.Errorf("the kernel found only %s of %d pages, and keeps them: %w", after, pages, err)
	}
	return fmt.Errorf("the kernel found only %s of %d pages, so the machine has kept %s: ask for fewer, or boot with hugepagesz=%dK hugepages=%[2]d",
		after, pages, before, page>>10)
}
