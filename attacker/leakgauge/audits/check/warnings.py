"""Other names for two functions of `remarks`."""

from leakgauge.audits.check.remarks import column_order_remark, reading_remarks

on_positions = column_order_remark
remarks_on = reading_remarks
