/* The report is a series of tables, printed in columns or as the members of one JSON object. */
#ifndef CLI_DOCTOR_TABLE_H
#define CLI_DOCTOR_TABLE_H

typedef enum { SHEET_SILENT, SHEET_COLUMNS, SHEET_JSON } sheet_style;

void sheet_open(sheet_style style);
void sheet_close(void);

/* `columns` are names between spaces. Cells then fill the rows from left to right. */
void sheet_begin(const char *name, const char *columns);
__attribute__((format(printf, 1, 2))) void sheet_text(const char *format, ...);
/* A negative number is unknown, or no limit. */
void sheet_number(double number, int decimals);
void sheet_end(void);

#endif
