/* The report is a series of tables, printed in columns or as the members of one JSON object. */
#ifndef CLI_DOCTOR_TABLE_H
#define CLI_DOCTOR_TABLE_H

typedef enum { TABLE_SILENT, TABLE_COLUMNS, TABLE_JSON } table_style;

void tables_open(table_style style);
void tables_close(void);

/* `columns` are names between spaces. Cells then fill the rows from left to right. */
void table_begin(const char *name, const char *columns);
__attribute__((format(printf, 1, 2))) void table_text(const char *format, ...);
/* A negative number is unknown, or no limit. */
void table_number(double number, int decimals);
void table_end(void);

#endif
