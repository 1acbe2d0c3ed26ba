/* The plots of `tutti bench` and of the races, read back by an XML parser. */
#include "cli/shell.h"

#define BENCH "tutti bench --time 0 "

/* Each text on a line, and each point as "x y label". */
static const char *read_back(const char *file)
{
    const char *text = shell(0,
                             "python3 -X utf8 -c \"import sys, xml.etree.ElementTree as xml\n"
                             "for e in xml.parse(sys.argv[1]).iter():\n"
                             "    tag = e.tag.split('}')[1]\n"
                             "    assert tag in 'svg rect g path text circle title'.split()\n"
                             "    if tag == 'text': print(e.text)\n"
                             "    if tag == 'circle': print(e.get('cx'), e.get('cy'), e[0].text)\n"
                             "\" '%s'",
                             file);
    CHECK(!strstr(text, "nan") && !strstr(text, "inf"));
    return text;
}

static void test_bench(void)
{
    shell_expect(0, " ok\n", BENCH "--sizes 4K,8,1M --plot 'my plot.SVG'");
    const char *text = read_back("my plot.SVG");
    CHECK_CONTAINS(text, "allreduce, f32 sum, 2 processes, host memory\n");
    CHECK(occurrences(text, " 4 KiB: ") == 2);
    CHECK(strstr(text, " 8 B: ") < strstr(text, " 4 KiB: "));
    shell(0, BENCH "-n 1 --threads --grouped --json --plot one.svg | python3 -m json.tool");
    text = read_back("one.svg");
    CHECK(occurrences(text, " 256 B: ") == 3 && occurrences(text, "\nungrouped\n") == 1);
}

static void test_files(void)
{
    shell_expect(1, "No such file", BENCH "--plot absent/a.svg");
    shell_expect(1, "Is a directory", "mkdir folder.svg && " BENCH "--plot folder.svg");
    shell_expect(1, "No space", "ln -s /dev/full full.svg && " BENCH "--sizes 8 --plot full.svg");
    shell(1, "echo kept >old.svg; TUTTI_ALGO=best " BENCH "--plot old.svg");
    shell_expect(0, "kept", "cat old.svg");
    shell(1, "TUTTI_ALGO=best " BENCH "--plot new.svg");
    shell(0, "test ! -e new.svg");
}

static void test_races(void)
{
    shell(0, "printf '%%s\\n' 'a remark' '' 'host' '  size  Open MPI (us)  Tutti (us)  speed-up' "
             "'  8 B  100.00  1.00  100.00x  openmpi/sm' '  2 MiB  10.00  10.00  1.00x  mpich' "
             "'minimum 1.00x' 'size  time (us)' '4 KiB 1 1 1' "
             "'GPU' 'bytes  NCCL 2.32.3 Tutti (us)  ratio' '1024  6.0  3.0  2.00' "
             "'TCP' 'bytes  Gloo, us  Tutti, us speed-up' '1024  9  3  3.00' | plot_race race.svg");
    const char *text = read_back("race.svg");
    CHECK(!strstr(text, "4 KiB: ") && !strstr(text, "remark"));
    const char *const parts[] = {"host\n",
                                 "\nOpen MPI\n",
                                 "\nGPU\n",
                                 "\nNCCL 2.32.3\n",
                                 "\nGloo\n",
                                 "62.0 68.0 8 B: 100\n",
                                 "62.0 292.0 8 B: 1\n",
                                 "430.0 180.0 2 MiB: 10\n"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        CHECK_CONTAINS(text, parts[i]);
    shell_expect(1, "no race's table", "echo hello | plot_race race.svg");
    shell_expect(1, "has no rows", "printf 'x\\nsize MPI Tutti\\n' | plot_race race.svg");
}

static void test_text_stays_text(void)
{
    shell(0, "printf '<script>&amp;\\377\\001\\357\\277\\277]]> é\\r\\n"
             "size </text> Tutti\\n8 1e300 1e-300 1e300\\n16 inf nan 1\\n' | plot_race odd.svg");
    const char *text = read_back("odd.svg");
    CHECK_CONTAINS(text, "<script>&amp;   ]]> é\n");
    CHECK_CONTAINS(text, "\n</text>\n");
}

int main(void)
{
    test_bench();
    test_files();
    test_races();
    test_text_stays_text();
    return 0;
}
