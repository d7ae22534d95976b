// Prints rte_meter's colour for each line's packet. The profiles are filled in by hand, so that a
// tick is a millisecond and no rate is rounded. A peak rate of 0 asks for the single-rate meter.
#include <stdio.h>

#include <rte_meter.h>

int main(void)
{
	const char *names[] = {"green", "yellow", "red"};
	struct rte_meter_srtcm one;
	struct rte_meter_trtcm two;
	int meter, last = -1, rate, burst, peak, second, now, length, had;
	while (scanf("%d %d %d %d %d %d %d %d", &meter, &rate, &burst, &peak, &second, &now, &length, &had) == 8) {
		struct rte_meter_srtcm_profile single = {.cbs = burst, .ebs = second, .cir_period = 1, .cir_bytes_per_period = rate};
		struct rte_meter_trtcm_profile dual = {
			.cbs = burst, .pbs = second, .cir_period = 1, .cir_bytes_per_period = rate, .pir_period = 1, .pir_bytes_per_period = peak,
		};
		if (meter != last) {
			one = (struct rte_meter_srtcm){.tc = burst, .te = second};
			two = (struct rte_meter_trtcm){.tc = burst, .tp = second};
			last = meter;
		}
		puts(names[peak ? rte_meter_trtcm_color_aware_check(&two, &dual, now, length, had)
				: rte_meter_srtcm_color_aware_check(&one, &single, now, length, had)]);
	}
	return 0;
}
