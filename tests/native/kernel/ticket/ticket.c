// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
// /dev/ticket: each reader gets the next number.
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

static atomic_t issued;

int ticket_count(void);
int ticket_count(void) { return atomic_read(&issued); }
EXPORT_SYMBOL(ticket_count);

static ssize_t ticket_read(struct file* file, char __user* buffer, size_t size, loff_t* offset) {
  char text[32];
  int length;

  if (*offset != 0) return 0;
  WARN_ON(size == 0);  // Puts this file's path in the module.
  length = scnprintf(text, sizeof text, "ticket %d\n", atomic_inc_return(&issued));
  return simple_read_from_buffer(buffer, size, offset, text, length);
}

static const struct file_operations operations = {.owner = THIS_MODULE, .read = ticket_read};
static struct miscdevice device = {
    .minor = MISC_DYNAMIC_MINOR, .name = "ticket", .fops = &operations};

module_misc_device(device);
MODULE_DESCRIPTION("Hands out numbers");
MODULE_LICENSE("GPL");
