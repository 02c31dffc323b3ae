#include "tools/cli/observe/screen.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/buf.h"
#include "tools/cli/output.h"

#define ENTER "\033[?1049h\033[?25l" /* the alternate screen, with no cursor */
#define LEAVE "\033[?25h\033[?1049l"
#define HOME "\033[H"
#define NO_STYLE "\033[0m"
#define CLEAR_LINE "\033[K"

static void measure(struct tfs_screen *screen)
{
	struct winsize size = { 0 };

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	screen->rows = size.ws_row ? size.ws_row : 24;
	screen->columns = size.ws_col ? size.ws_col : 80;
}

static void take_terminal(struct tfs_screen *screen)
{
	screen->has_keyboard = !tcgetattr(STDIN_FILENO, &screen->keyboard);
	if (screen->has_keyboard) {
		struct termios keyboard = screen->keyboard;

		keyboard.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
		keyboard.c_cc[VMIN] = 1;
		tcsetattr(STDIN_FILENO, TCSANOW, &keyboard);
	}
	measure(screen);
	fputs(ENTER, stdout);
}

static void give_terminal_back(const struct tfs_screen *screen)
{
	fputs(LEAVE, stdout);
	fflush(stdout);
	if (screen->has_keyboard)
		tcsetattr(STDIN_FILENO, TCSANOW, &screen->keyboard);
}

int tfs_screen_open(struct tfs_screen *screen, struct tfs_why *why)
{
	static const int taken[] = { SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP, SIGWINCH };
	sigset_t signals;

	sigemptyset(&signals);
	for (size_t i = 0; i < TFS_COUNT(taken); i++)
		sigaddset(&signals, taken[i]);
	screen->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
	if (screen->signal_fd < 0)
		return tfs_fail_errno(why, "cannot catch signals");
	sigprocmask(SIG_BLOCK, &signals, NULL);
	take_terminal(screen);
	return 0;
}

void tfs_screen_close(struct tfs_screen *screen)
{
	give_terminal_back(screen);
	close(screen->signal_fd);
}

/* How many bytes of a line fit. The only escape sequences in it are styles, which end in m. */
static size_t fitting_length(const char *line, size_t columns)
{
	const char *next = line;

	while (*next && *next != '\n') {
		uint32_t code;
		size_t length = tfs_max(tfs_utf8_decode(next, &code), 1);
		size_t width = code == '\033' ? 0 : tfs_character_width(code);

		if (width > columns)
			break;
		columns -= width;
		next += code == '\033' ? strcspn(next, "m") + 1 : length;
	}
	return (size_t)(next - line);
}

/* Each line overwrites the last frame's, since clearing the screen first would flicker. */
void tfs_screen_draw(const struct tfs_screen *screen, const char *text)
{
	struct tfs_buf frame = { 0 };

	for (size_t row = 0; row < screen->rows; row++) {
		const char *end = strchrnul(text, '\n');

		/* In the last column, some terminals would wrap and others would clear a letter. */
		tfs_buf_printf(&frame, "%s%.*s" NO_STYLE CLEAR_LINE, row ? "\r\n" : HOME,
			       (int)fitting_length(text, screen->columns - 1), text);
		text = end + (*end == '\n');
	}
	fwrite(frame.data, 1, frame.size, stdout);
	fflush(stdout);
	tfs_buf_finish(&frame);
}

static bool survives_signal(struct tfs_screen *screen)
{
	struct signalfd_siginfo signal;

	if (read(screen->signal_fd, &signal, sizeof(signal)) != sizeof(signal))
		return false;
	if (signal.ssi_signo == SIGTSTP) {
		give_terminal_back(screen);
		raise(SIGSTOP);
		take_terminal(screen);
	}
	measure(screen);
	return signal.ssi_signo == SIGTSTP || signal.ssi_signo == SIGWINCH;
}

static bool survives_key(void)
{
	char key;

	return read(STDIN_FILENO, &key, 1) == 1 && key != 'q' && key != 'Q';
}

bool tfs_screen_wait(struct tfs_screen *screen, int fd, int timeout_ms)
{
	struct pollfd signals_keys_and_fd[] = {
		{ screen->signal_fd, POLLIN },
		{ screen->has_keyboard ? STDIN_FILENO : -1, POLLIN },
		{ fd, POLLIN },
	};

	if (poll(signals_keys_and_fd, TFS_COUNT(signals_keys_and_fd), timeout_ms) <= 0)
		return true;
	if (signals_keys_and_fd[0].revents)
		return survives_signal(screen);
	return !signals_keys_and_fd[1].revents || survives_key();
}
