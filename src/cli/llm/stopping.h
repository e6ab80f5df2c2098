/* Lets a long command stop at a point of its choosing. */
#ifndef NFI_CLI_LLM_STOPPING_H
#define NFI_CLI_LLM_STOPPING_H

#include <stdbool.h>

/* For a handler: whether this signal came just after the first, and so counts with it. `timeout` sends each signal
 * twice, to the process and then to its group. */
bool nfi_cli_signal_is_echo(void);

/* From now on the first SIGINT or SIGTERM is only noted. A later one of the same kind ends the process at once. */
void nfi_cli_note_stop_signals(void);

/* The signal that was noted, or 0. */
int nfi_cli_stop_signal(void);

#endif
